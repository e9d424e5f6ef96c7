"""Entries that release 0.1.0 wrote for remote files.

They do not say whose credentials got them. And where a URL had a query, their name lacks
parameters that may select content, so the bytes may be those of another URL.
"""

import hashlib
import re

from asyncloader.storage.uris import is_bucket

LIKE_A_CREDENTIAL = re.compile(r"auth|cookie|token|key|secret|password|credential", re.IGNORECASE)

_SIGNED = re.compile(r"[?&](x-amz-signature|x-goog-signature|signature|sig)=", re.IGNORECASE)
_SIGNATURE = re.compile(
    r"(?<=[?&])(x-amz-[\w-]+|x-goog-[\w-]+|signature|expires|awsaccesskeyid|googleaccessid"
    r"|policy|key-pair-id|sig|s[etpv]|sk\w+)=[^&]*&?",
    re.IGNORECASE,
)


def without_signature(url: str) -> str:
    return _SIGNATURE.sub("", url) if "?" in url and _SIGNED.search(url) else url


def may_have_collided(uri: str) -> bool:
    return "?" in uri and not is_bucket(uri)


def is_digest_of(validator: str, data: memoryview) -> bool:
    """Whether an ETag is a hash of the content, as on S3. Then it means the same at any URL."""
    hashes = (hashlib.new(name, data, usedforsecurity=False) for name in ("md5", "sha1", "sha256"))
    return any(each.hexdigest() in validator for each in hashes)
