"""When a request may use HTTP/2.

Many small files are quicker over it, as they share packets and need no descriptor each. Large
files are better off with a connection each, and a hedge or a retry must not queue on the
connection that has just been slow or has failed. So those keep to HTTP/1.1.
"""

import pycurl

from asyncloader.storage.http.curl import Settings, Transfer

MOST_STREAMS = 2048
LARGEST_USUAL_FILE = 32 << 10

_OFFERED: Settings = ((pycurl.HTTP_VERSION, pycurl.CURL_HTTP_VERSION_2TLS),)
_EXPECTED: Settings = (*_OFFERED, (pycurl.PIPEWAIT, 1))  # waits for a connection that is opening
_FAULTS = (pycurl.E_HTTP2, 92)  # pycurl has no name for CURLE_HTTP2_STREAM


class Http2Support:
    """What one host has shown of its HTTP/2."""

    is_proven = False
    is_broken = False

    @property
    def settings(self) -> Settings:
        return _EXPECTED if self.is_proven else _OFFERED

    def has_failed(self, reply: Transfer) -> bool:
        """Take note of a reply to a request that allowed it. True if it is to be asked again."""
        # libcurl takes a stream that is reset with NO_ERROR for whole, unless a length says not.
        may_be_cut = reply.lacks_length and 200 <= reply.status < 300
        if reply.fault in _FAULTS or may_be_cut:
            self.is_proven, self.is_broken = False, True
            return True
        self.is_proven |= reply.is_multiplexed and not self.is_broken
        return False
