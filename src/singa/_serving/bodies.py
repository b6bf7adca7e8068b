"""Reading a request's body within a limit, and writing an answer's."""

import json
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message

JSON_LIMIT = 5_000_000  # bytes


def as_json(
    content: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    """In ASCII, which can spell any name."""
    return Response(json.dumps(content), status, headers, "application/json")


def limited(request: Request, most: int) -> Request:
    """The request, which is refused as soon as it says or proves that it is too long."""
    received = 0

    def check(length: int) -> None:
        if length > most:
            limit = f"{most // 1_000_000} MB"
            raise HTTPException(413, f"The upload is past the limit of {limit}. Send less.")

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        check(received := received + len(message.get("body", b"")))
        return message

    check(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)
