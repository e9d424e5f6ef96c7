"""Presigned URLs: which parameters only sign, and who signed."""

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote


class _Form(NamedTuple):
    """One provider's signature. Each field is names of parameters, between spaces."""

    required: str
    optional: str
    signer: str
    """Those that say who signed. Where none does, the signature itself is the credential."""


def _version_4(prefix: str, optional: str = "") -> _Form:
    names = "Algorithm Credential Date Expires SignedHeaders Signature"
    required = " ".join(prefix + name for name in names.split())
    return _Form(required, optional, f"{prefix}Credential {optional}")


_GOOGLE = _version_4("X-Goog-")
_SAS = "st sip spr ses skoid sktid skt ske sks skv skdutid sduoid saoid suoid scid sdd srh srq"
_FORMS = [
    # S3, and the stores that speak its protocol
    _version_4("X-Amz-", "X-Amz-Security-Token X-Amz-S3session-Token"),
    _Form(
        "AWSAccessKeyId Expires Signature",
        "x-amz-security-token",
        "AWSAccessKeyId x-amz-security-token",
    ),
    # CloudFront, with a canned and a custom policy
    _Form("Key-Pair-Id Expires Signature", "", "Key-Pair-Id"),
    _Form("Key-Pair-Id Policy Signature", "", "Key-Pair-Id Policy"),
    # Google Cloud Storage, whose gsutil writes in lower case, and Cloud CDN
    _GOOGLE,
    _Form(*map(str.lower, _GOOGLE)),
    _Form("GoogleAccessId Expires Signature", "", "GoogleAccessId"),
    _Form("KeyName Expires Signature", "URLPrefix", "KeyName URLPrefix"),
    # Azure: a service's SAS, one that names a stored policy, and an account's
    _Form("sv sr sp se sig", f"si {_SAS}", "sig"),
    _Form("sv sr si sig", f"sp se {_SAS}", "sig"),
    _Form("sv ss srt sp se sig", "st sip spr ses", "sig"),
    # Huawei OBS, Tencent COS and OpenStack Swift
    _Form(
        "AccessKeyId Expires Signature", "x-obs-security-token", "AccessKeyId x-obs-security-token"
    ),
    _Form(
        "q-sign-algorithm q-ak q-sign-time q-key-time q-header-list q-url-param-list q-signature",
        "",
        "q-ak",
    ),
    _Form("temp_url_sig temp_url_expires", "temp_url_prefix temp_url_ip_range", "temp_url_sig"),
]
# Any server may use these short names for something else, so the values must fit too.
_VALUES = {
    "Expires": re.compile(r"\d+"),
    "sv": re.compile(r"\d{4}-\d\d-\d\d"),
    "sr": re.compile(r"b|bs|bv|c|d|f|s"),
    "srt": re.compile(r"[sco]+"),
}
_SCOPE = re.compile(r"/\d{8}/[^/]*/[^/]*/\w+4_request$")  # after the key's id; it has the day
_NAMES = [(frozenset(form.required.split()), form) for form in _FORMS]
_REQUIRED = frozenset(name for required, _ in _NAMES for name in required)


def split_signature(query: str) -> tuple[str, str]:
    """The query without its signature, and the signer.

    Unless all of one provider's signature is there, the query stays whole and has no signer.
    """
    fields = query.split("&")
    names = [field.partition("=")[0] for field in fields]
    if _REQUIRED.isdisjoint(names):
        return query, ""
    values = {name: field[len(name) + 1 :] for name, field in zip(names, fields, strict=True)}
    for required, form in _NAMES:
        if required <= values.keys() and _fits(required, values):
            signing = required.union(form.optional.split())
            kept = [field for name, field in zip(names, fields, strict=True) if name not in signing]
            if len(fields) - len(kept) > len(signing & values.keys()):
                break  # a name comes twice, and one of the two may select content
            signer = {name: unquote(values.get(name, "")) for name in form.signer.split()}
            return "&".join(kept), ascii({k: _SCOPE.sub("", v) for k, v in signer.items()})
    return query, ""


def _fits(names: frozenset[str], values: Mapping[str, str]) -> bool:
    return all(_VALUES[name].fullmatch(values[name]) for name in names & _VALUES.keys())
