"""OpenAI's API: `/v1/chat/completions`, `/v1/embeddings` and `/v1/models`."""

import asyncio
import base64
import json
import secrets
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any, TypeVar

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from singa._serving.bodies import JSON_LIMIT, as_json, limited
from singa._serving.openai_requests import read_chat, read_embedding
from singa._serving.text import TextService
from singa.zoo import Reply

T = TypeVar("T")

MOST_REPLIES = 8  # under way at once, each with its cache of keys and values

_TEXTS_AT_ONCE = 64


def routes(service: TextService, worker: Executor) -> list[Route]:
    """The `worker` takes a piece of each request in turn. One whose client has gone is dropped."""
    name, places = service.about["model"], asyncio.Semaphore(MOST_REPLIES)
    listed = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "lionet"}

    async def work(function: Callable[..., T], *arguments: Any) -> T:
        with _refusing():
            return await asyncio.wrap_future(worker.submit(function, *arguments))

    async def asked(request: Request, read: Callable[[bytes], T]) -> T:
        with _refusing():
            return await work(read, await limited(request, JSON_LIMIT).body())

    async def pieces(reply: Reply, request: Request) -> AsyncIterator[str]:
        async with places:
            while not await request.is_disconnected():
                if (piece := await work(lambda: next(reply, None))) is None:
                    return
                yield piece

    async def completions(request: Request) -> Response:
        chat = await asked(request, read_chat)
        reply = await work(service.reply, chat)
        head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}
        head["model"], text = name, pieces(reply, request)
        if chat.streams:
            events = _events(head, reply, text, chat.streams_usage)
            return StreamingResponse(
                events, 200, {"Cache-Control": "no-cache"}, "text/event-stream"
            )
        message = {"role": "assistant", "content": "".join([piece async for piece in text])}
        choices = [_choice(reply.finish_reason, message=message)]
        return as_json(head | {"object": "chat.completion", "choices": choices, **_usage(reply)})

    async def embeddings(request: Request) -> Response:
        wanted = await asked(request, read_embedding)
        rows, found = await work(service.tokens, wanted), list[dict[str, Any]]()
        while len(found) < len(rows) and not await request.is_disconnected():
            for x in await work(service.vectors, rows[len(found) : len(found) + _TEXTS_AT_ONCE]):
                packed = wanted.in_base64 and base64.b64encode(x.astype("<f4").tobytes()).decode()
                vector = packed or x.tolist()
                found.append({"object": "embedding", "index": len(found), "embedding": vector})
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), sum(map(len, rows)))
        return as_json({"object": "list", "data": found, "model": name, "usage": usage})

    async def models(_: Request) -> Response:
        return as_json({"object": "list", "data": [listed]})

    async def model(request: Request) -> Response:
        if request.path_params["name"] != name:
            raise HTTPException(404, f"The one model here is {name}.")
        return as_json(listed)

    return [
        Route("/v1/chat/completions", completions, methods=["POST"]),
        Route("/v1/embeddings", embeddings, methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", model),
    ]


async def explain(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return as_json(_error(error), error.status_code, error.headers)


async def _events(
    head: dict[str, Any], reply: Reply, text: AsyncIterator[str], with_usage: bool
) -> AsyncIterator[str]:
    def chunk(*choices: object, **more: object) -> str:
        return _event(head | {"object": "chat.completion.chunk", "choices": choices, **more})

    yield chunk(_choice(None, delta={"role": "assistant", "content": ""}))
    try:
        async for piece in text:
            yield chunk(_choice(None, delta={"content": piece}))
    except HTTPException as error:  # the status has been sent
        yield _event(_error(error))
        return
    yield chunk(_choice(reply.finish_reason, delta={}))
    if with_usage:
        yield chunk(**_usage(reply))
    yield "data: [DONE]\n\n"


def _event(content: object) -> str:
    return f"data: {json.dumps(content)}\n\n"


def _choice(finish_reason: str | None, **content: object) -> dict[str, object]:
    return {"index": 0, **content, "logprobs": None, "finish_reason": finish_reason}


def _usage(reply: Reply) -> dict[str, object]:
    counts = {"prompt_tokens": len(reply.prompt_ids), "completion_tokens": len(reply.ids)}
    return {"usage": counts | {"total_tokens": sum(counts.values())}}


def _error(error: HTTPException) -> dict[str, object]:
    kind = "server_error" if error.status_code >= 500 else "invalid_request_error"
    return {"error": {"message": error.detail, "type": kind, "param": None, "code": None}}


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except (ValueError, ClientDisconnect) as error:
        raise HTTPException(400, str(error)) from error
    except FloatingPointError as error:
        raise HTTPException(500, str(error)) from error
