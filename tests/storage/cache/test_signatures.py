"""Which parameters are left out of a file's name in the cache."""

from datetime import UTC, datetime

import pytest

from asyncloader.storage.cache.signatures import split_signature

GOOGLE = (
    "X-Goog-Algorithm=GOOG4-RSA-SHA256&X-Goog-Credential={who}%2F2025010{n}%2Fauto%2Fstorage"
    "%2Fgoog4_request&X-Goog-Date=2025010{n}T000000Z&X-Goog-Expires=9{n}&X-Goog-SignedHeaders=host"
    "&X-Goog-Signature={n}"
)
WITH_SIGNER = [
    GOOGLE,
    GOOGLE.replace("Goog", "Amz").replace("goog4", "aws4"),
    GOOGLE.lower(),
    "AWSAccessKeyId={who}&Expires={n}&Signature={n}",
    "GoogleAccessId={who}&Expires={n}&Signature={n}",
    "Expires={n}&Signature={n}&Key-Pair-Id={who}",
    "Policy=e30_&Signature={n}&Key-Pair-Id={who}",
    "Expires={n}&KeyName={who}&Signature={n}",
    "AccessKeyId={who}&Expires={n}&Signature={n}",
    "q-sign-algorithm=sha1&q-ak={who}&q-sign-time={n}&q-key-time={n}&q-header-list=host"
    "&q-url-param-list=&q-signature={n}",
]
WITHOUT_SIGNER = [
    "sv=2021-08-06&sr=b&sp=r&se=2030-01-0{n}&sig={who}{n}",
    "sv=2021-08-06&sr=c&si=readers&sig={who}{n}",
    "sv=2021-08-06&ss=b&srt=co&sp=r&se=2030-01-0{n}&sig={who}{n}",
    "temp_url_sig={who}{n}&temp_url_expires={n}",
]
SELECTING = (
    "versionId=3&snapshot=4&generation=5&response-content-type=a&rsct=b&sku=1&skip=2&policy=x"
    "&x-amz-meta-size=9&X-Amz-Part=1&expires=7&spk=1&flag"
)


@pytest.mark.parametrize("form", WITH_SIGNER + WITHOUT_SIGNER)
def test_a_whole_signature_goes_and_all_else_stays(form):
    signature = form.format(who="ann", n=1)
    assert split_signature(signature)[0] == ""
    assert split_signature(f"a=1&{signature}&{SELECTING}")[0] == f"a=1&{SELECTING}"


@pytest.mark.parametrize("form", WITH_SIGNER + WITHOUT_SIGNER)
def test_the_signer_is_told_apart_from_the_signature(form):
    ann, again, bob = (
        split_signature(form.format(who=who, n=n))[1]
        for who, n in [("ann", 1), ("ann", 2), ("bob", 1)]
    )
    assert ann != bob
    assert (ann == again) == (form in WITH_SIGNER)


@pytest.mark.parametrize("form", WITH_SIGNER + WITHOUT_SIGNER)
def test_a_signature_that_lacks_a_part_or_has_one_twice_is_content(form):
    fields = form.format(who="ann", n=1).split("&")
    for position, field in enumerate(fields):
        for changed in fields[:position] + fields[position + 1 :], [*fields, field + "2"]:
            assert split_signature("&".join(changed)) == ("&".join(changed), "")


@pytest.mark.parametrize(
    "query",
    ["", "sku=1&sig=a", "st=1&se=2&sp=3&sv=4&sr=5&sig=a", "Expires=soon&KeyName=a&Signature=b"],
)
def test_look_alikes_stay(query):
    assert split_signature(query) == (query, "")


@pytest.mark.full
@pytest.mark.parametrize("version", ["s3", "s3v4"])
def test_botocores_own_urls(version):
    import botocore.config
    import botocore.session

    def sign(token, seconds):
        config = botocore.config.Config(signature_version=version)
        keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b", "aws_session_token": token}
        client = session.create_client("s3", "us-east-1", config=config, **keys)
        asked = {"Bucket": "data", "Key": "a", "VersionId": "3"}
        url = client.generate_presigned_url("get_object", asked, seconds)  # sends nothing
        return split_signature(url.partition("?")[2])

    session = botocore.session.Session()
    first, again, other = sign("ann", 10), sign("ann", 20), sign("bob", 10)
    assert first == again != other
    assert first[0] == other[0] == "versionId=3"


@pytest.mark.full
def test_azures_own_signatures():
    from azure.storage import blob

    key = blob.UserDelegationKey()
    key.signed_oid, key.signed_tid, key.signed_service, key.value = "o", "t", "b", "a2V5"
    key.signed_start = key.signed_expiry = key.signed_version = "2030-01-01"
    common = {"permission": "r", "expiry": datetime.now(UTC), "protocol": "https"}
    signatures = [
        blob.generate_blob_sas("account", "data", "a", account_key="a2V5", **common),
        blob.generate_blob_sas("account", "data", "a", user_delegation_key=key, **common),
        blob.generate_container_sas("account", "data", "a2V5", policy_id="readers"),
        blob.generate_account_sas("account", "a2V5", "o", **common),
    ]
    assert [split_signature(f"snapshot=1&{each}")[0] for each in signatures] == ["snapshot=1"] * 4
