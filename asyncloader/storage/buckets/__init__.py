"""s3://, gs:// and az://, read as plain HTTP so that the one policy covers them.

Each cloud's own library finds and refreshes the credentials; libcurl makes the requests.
"""

import inspect

from asyncloader.storage.buckets.azure import Azure
from asyncloader.storage.buckets.bucket import Bucket, Provider
from asyncloader.storage.buckets.gcs import Gcs
from asyncloader.storage.buckets.s3 import S3
from asyncloader.storage.options import ReadOptions

__all__ = ["Bucket", "open_bucket"]

_PROVIDERS: dict[str, type[Provider]] = {"s3": S3, "gs": Gcs, "az": Azure}


def open_bucket(root: str, options: ReadOptions) -> Bucket:
    scheme, _, name = root.partition("://")
    provider = _PROVIDERS[scheme.lower()]
    known = set(inspect.signature(provider).parameters) - {"bucket"}
    if unknown := options.storage_options.keys() - known:
        raise ValueError(
            f"storage_options has {sorted(unknown)}, but {scheme}:// takes {sorted(known)}"
        )
    if not name.replace("-", "").replace("_", "").replace(".", "").lstrip("$").isalnum():
        raise ValueError(
            f"{scheme}:// must be followed by a bucket's name alone; "
            "accounts and keys go in storage_options"
        )
    endpoint = options.storage_options.get("endpoint")
    if endpoint and not endpoint.lower().startswith(("https://", "http://")):
        raise ValueError("storage_options['endpoint'] must start with https:// or http://")
    settings = dict(options.storage_options)
    anonymous = str(settings.get("anonymous") or False).lower()  # a command line gives text
    if anonymous not in ("true", "false", "1", "0"):
        raise ValueError(f"storage_options['anonymous'] must be true or false, not {anonymous!r}")
    settings["anonymous"] = anonymous in ("true", "1")
    return Bucket(root, options, provider(name, **settings))
