"""The errors of a call, under the official SDK's names."""

from tailrace.protocol.errors import StreamError
from tailrace.protocol.message.api_error import APIError


class APIConnectionError(StreamError):
    """No response came."""


class APITimeoutError(APIConnectionError):
    """No response came in time."""


class BadRequestError(APIError):
    """Status 400: the request is not valid."""


class AuthenticationError(APIError):
    """Status 401: the key is missing or wrong."""


class PaymentRequiredError(APIError):
    """Status 402: a budget or a credit balance is used up."""


class PermissionDeniedError(APIError):
    """Status 403: the key may not do this."""


class NotFoundError(APIError):
    """Status 404: the model, stream or record does not exist."""


class NotAStreamId(NotFoundError, ValueError):
    """An id that no stream can have. A backend takes ids from its users, so this is a 404 as well as a bad argument."""


class ConflictError(APIError):
    """Status 409: the request conflicts with another."""


class ContentTooLargeError(APIError):
    """Status 413: the request is too large."""


class RateLimitError(APIError):
    """Status 429: a rate limit was reached."""


class StreamCancelled(APIError):
    """Status 499: the stream was cancelled."""


class InternalServerError(APIError):
    """Status 500 or above: the server failed."""


class OverloadedError(InternalServerError):
    """Status 529: the API is overloaded."""


_CLASS_OF_STATUS: dict[int, type[APIError]] = {
    400: BadRequestError,
    401: AuthenticationError,
    402: PaymentRequiredError,
    403: PermissionDeniedError,
    404: NotFoundError,
    409: ConflictError,
    413: ContentTooLargeError,
    429: RateLimitError,
    499: StreamCancelled,
    529: OverloadedError,
}


def typed(error: APIError) -> APIError:
    kind = _CLASS_OF_STATUS.get(error.status, InternalServerError if error.status >= 500 else APIError)
    typed_error = kind(error.body, error.status)
    typed_error.foreign_body = error.foreign_body
    return typed_error
