"""A refused request, in the error format that its client expects."""

from typing import Any

from fastapi import Response
from pydantic_core import to_json

# text-embeddings-inference's names. Any other status is a validation error.
_ERROR_TYPES = {400: "empty", 424: "backend", 429: "overloaded"}
_OPENAI_TYPES = {424: "server_error", 429: "rate_limit_error"}


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def error_type(self) -> str:
        return _ERROR_TYPES.get(self.status, "validation")

    def response(self, path: str) -> Response:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(self.status)
        message = str(self).encode(errors="backslashreplace").decode()
        if path.startswith("/v1/"):
            kind = _OPENAI_TYPES.get(self.status, "invalid_request_error")
            error = {"message": message, "type": kind, "param": None, "code": None}
            return json_response(
                {"error": error}, {422: 400}.get(self.status, self.status), headers
            )
        if path.startswith("/v2/"):  # Cohere's
            return json_response({"message": message}, self.status, headers)
        return json_response(
            {"error": message, "error_type": self.error_type}, self.status, headers
        )


def json_response(content: Any, status: int = 200, headers: Any = None) -> Response:
    """FastAPI's own encoding of a vector would take longer than the model does."""
    return Response(to_json(content), status, headers, "application/json")
