"""s3://, gs://, az:// and hf://, read as plain HTTP so that the one policy covers them.

Each cloud's own library finds and refreshes the credentials; libcurl makes the requests.
"""

from asyncloader.storage.buckets.azure import Azure
from asyncloader.storage.buckets.backend import BucketBackend
from asyncloader.storage.buckets.gcs import Gcs
from asyncloader.storage.buckets.hub import Hub
from asyncloader.storage.buckets.s3 import S3

__all__ = ["S3", "Azure", "BucketBackend", "Gcs", "Hub"]
