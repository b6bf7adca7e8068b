"""The page, `POST /api`, and the socket that they are served on."""

import asyncio
import socket
from concurrent.futures import Executor, ThreadPoolExecutor
from importlib.resources import files

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route
from starlette.types import Message

from singa._serving.service import Service

UPLOAD_LIMIT = 20_000_000  # bytes in a request's body

_GRACE = 5  # seconds for requests to end after Ctrl-C
_NO_FILE = "Send the picture as a file in the form field `image`, as `curl -F image=@a.jpg` does."


def listen(host: str, port: int) -> socket.socket:
    if not host:  # which would mean every address
        raise ValueError("--host is empty. Give an address, such as 127.0.0.1.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise ValueError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Change --port or --host."
        ) from error


def url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/"


def run(service: Service, listener: socket.socket) -> None:
    """Serve until interrupted. Pictures take turns, so only one is ever decoded in memory."""
    with ThreadPoolExecutor(max_workers=1) as worker:
        app = _application(service, worker)
        config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_GRACE)
        uvicorn.Server(config).run([listener])


def _application(service: Service, worker: Executor) -> Starlette:
    page = (files("singa._serving") / "page.html").read_text("utf-8")

    async def home(_: Request) -> Response:
        return HTMLResponse(page)

    async def api(request: Request) -> Response:
        try:
            async with _limited(request).form() as form:
                uploads = form.getlist("image")
                if len(uploads) > 1:
                    raise HTTPException(400, f"Send one picture at a time, not {len(uploads)}.")
                if not uploads or not isinstance(upload := uploads[0], UploadFile):
                    raise HTTPException(400, _NO_FILE)
                job = worker.submit(lambda: service.classify(upload.file.read()))
                return JSONResponse({"predictions": await asyncio.wrap_future(job)})
        except (ValueError, ClientDisconnect) as error:
            raise HTTPException(400, str(error)) from error
        except FloatingPointError as error:
            raise HTTPException(500, str(error)) from error

    routes = [Route("/", home), Route("/api", api, methods=["POST"])]
    return Starlette(routes=routes, exception_handlers={HTTPException: _explain})


def _limited(request: Request) -> Request:
    """The request, which is refused as soon as it says or proves that it is too long."""
    received = 0

    def check(length: int) -> None:
        if length > UPLOAD_LIMIT:
            limit = f"{UPLOAD_LIMIT // 1_000_000} MB"
            raise HTTPException(413, f"The upload is past the limit of {limit}. Scale it down.")

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        check(received := received + len(message.get("body", b"")))
        return message

    check(int(request.headers.get("content-length", 0)))
    return Request(request.scope, receive)


async def _explain(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)
