"""Zip files for tests, and damage to do to them."""

import io
import struct
import warnings
import zipfile

from tests.support.server import status
from tests.support.shards import tar_bytes


class _Unseekable(io.BytesIO):
    def seek(self, *_):
        raise OSError


def zip_bytes(files, method=zipfile.ZIP_STORED, *, comment=b"", streamed=False):
    """An archive of `(name, content)` pairs; in the place of a name there may be a `ZipInfo`."""
    out = _Unseekable() if streamed else io.BytesIO()
    with zipfile.ZipFile(out, "w", method) as archive, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Duplicate name")
        archive.comment = comment
        for name, content in files:
            if isinstance(name, str):
                name, info = zipfile.ZipInfo("x"), name
                name.filename = info  # as it is, also on Windows
            archive.writestr(name, content, method)
    return out.getvalue()


def zip64_bytes(files):
    """As a writer makes it that gives every number its zip64 form."""
    usual, zipfile.ZIP64_LIMIT = zipfile.ZIP64_LIMIT, -1
    try:
        return zip_bytes(files)
    finally:
        zipfile.ZIP64_LIMIT = usual


def with_entry_field(data, offset, format, value):
    """The zip with one field of its last directory entry changed."""
    at = data.rindex(b"PK\1\2") + offset
    return data[:at] + struct.pack(format, value) + data[at + struct.calcsize(format) :]


def only_versions(request):
    """A server's fault that refuses all but the request that asks for a file's version."""
    return None if request.headers.get("range") == "bytes=0-0" else status(400)


PACKERS = {
    "stored.zip": zip_bytes,
    "deflated.zip": lambda files: zip_bytes(files, zipfile.ZIP_DEFLATED),
    "bzip2.zip": lambda files: zip_bytes(files, zipfile.ZIP_BZIP2),
    "lzma.zip": lambda files: zip_bytes(files, zipfile.ZIP_LZMA),
    "streamed.zip": lambda files: zip_bytes(files, zipfile.ZIP_DEFLATED, streamed=True),
    "commented.ZIP": lambda files: zip_bytes(files, comment=b"PK\5\6 is its signature" * 9),
    "zip64.zip": zip64_bytes,
    "pax.tar": tar_bytes,
    "gnu.tar": lambda files: tar_bytes(files, format=1),
}
