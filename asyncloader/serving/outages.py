"""What an error from `fn` says about its cause: a request, or a backend that is down."""

from socket import gaierror

_INPUT_ERRORS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
)
_UNAVAILABLE_STATUSES = (429, 502, 503, 504)
_MOST_CAUSES = 10  # a chain of errors may lead back to itself


def blames_input(error: BaseException) -> bool:
    return isinstance(error, _INPUT_ERRORS)


def blames_backend(error: BaseException) -> bool:
    """Whether it, or an error that a client library wrapped in it, says "not reachable"."""
    for _ in range(_MOST_CAUSES):
        if isinstance(error, ConnectionError | TimeoutError | gaierror) or _is_unavailable(error):
            return True
        if (cause := error.__cause__ or error.__context__) is None:
            break
        error = cause
    return False


def _is_unavailable(error: BaseException) -> bool:
    """aiohttp and urllib keep the HTTP status on the error; httpx and requests on its response."""
    statuses = (
        getattr(error, "status", None),
        getattr(getattr(error, "response", None), "status_code", None),
    )
    return any(status in _UNAVAILABLE_STATUSES for status in statuses if isinstance(status, int))
