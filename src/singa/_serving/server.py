"""The page, `POST /api`, `/health`, and the socket that they are served on."""

import asyncio
import ipaddress
import json
import socket
import warnings
from concurrent.futures import Executor, ThreadPoolExecutor
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import jinja2
import uvicorn
from python_multipart.exceptions import FormParserError
from starlette.applications import Starlette
from starlette.datastructures import Headers, UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from singa._serving import openai
from singa._serving.bodies import JSON_LIMIT, as_json, limited
from singa._serving.service import Answer, Service
from singa._serving.text import TextService

UPLOAD_LIMIT = 20_000_000  # bytes in a request's body
MOST_PICTURES, MOST_ROWS, MOST_CELLS = 64, 10_000, 1_000_000

_ANSWER_LIMIT = 20_000_000  # bytes of masks
_GRACE = 5  # seconds for requests to end after Ctrl-C
_NO_FILE = "Send the picture as a file in the form field `image`, as `curl -F image=@a.jpg` does."
_NO_ROWS = 'Send rows as objects of column names and values: {"rows": [{"price": 45}]}.'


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


def run(service: Service | TextService, listener: socket.socket) -> None:
    """Serve until interrupted. Inputs take turns, so only one is ever decoded in memory."""
    is_local = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    with ThreadPoolExecutor(max_workers=1) as worker:
        app = _application(service, worker)
        config = uvicorn.Config(
            _for_this_machine(app) if is_local else app,
            log_level="warning",
            timeout_graceful_shutdown=_GRACE,
        )
        uvicorn.Server(config).run([listener])


def _application(service: Service | TextService, worker: Executor) -> Starlette:
    name = "text.html" if isinstance(service, TextService) else "page.html"
    template = (files("singa._serving") / name).read_text("utf-8")
    page = jinja2.Template(template, autoescape=True).render(service.about)

    async def home(_: Request) -> Response:
        return HTMLResponse(page)

    async def health(_: Request) -> Response:
        return as_json({"status": "ok", **service.about})

    routes = [Route("/", home), Route("/health", health)]
    if isinstance(service, TextService):
        return Starlette(
            routes=routes + openai.routes(service, worker),
            exception_handlers={HTTPException: openai.explain},
        )
    routes.append(_api(service, worker))
    return Starlette(routes=routes, exception_handlers={HTTPException: _explain})


def _api(service: Service, worker: Executor) -> Route:
    async def api(request: Request) -> Response:
        try:
            reply = await (of_pictures if service.prepare else of_rows)(request)
        except FormParserError as error:
            raise HTTPException(400, f"The multipart body is damaged: {error}") from error
        except (ValueError, ClientDisconnect) as error:
            raise HTTPException(400, str(error)) from error
        except FloatingPointError as error:
            raise HTTPException(500, str(error)) from error
        return as_json(reply)

    async def of_pictures(request: Request) -> Answer:
        async with limited(request, UPLOAD_LIMIT).form(max_files=MOST_PICTURES) as form:
            uploads = [part for part in form.getlist("image") if isinstance(part, UploadFile)]
            if not uploads or len(uploads) < len(form.getlist("image")):
                raise HTTPException(400, _NO_FILE)
            results, size = [], 0
            for upload in uploads:  # one at a time, so that other requests get in between
                results.append(await asyncio.wrap_future(worker.submit(of_picture, upload)))
                if (size := size + len(results[-1].get("mask", ""))) > _ANSWER_LIMIT:
                    raise HTTPException(413, "The masks are too large for one answer. Send fewer.")
            return _reply(results)

    def of_picture(upload: UploadFile) -> Answer:
        return service.of_picture(upload.file.read(), upload.filename or "The image")

    async def of_rows(request: Request) -> Answer:
        body = await limited(request, JSON_LIMIT).body()
        return await asyncio.wrap_future(worker.submit(of_json, body))

    def of_json(body: bytes) -> Answer:
        rows = _rows_in(body)
        if len(rows) > (most := min(MOST_ROWS, MOST_CELLS // len(service.about["columns"]))):
            raise HTTPException(413, f"Send at most {most:,} rows at a time, not {len(rows):,}.")
        with warnings.catch_warnings(record=True, action="always") as heard:
            results = service.of_rows(rows)
        return _reply(results) | {"warnings": [str(warning.message) for warning in heard]}

    return Route("/api", api, methods=["POST"])


def _reply(results: list[Answer]) -> Answer:
    return {**(results[0] if len(results) == 1 else {}), "results": results}


def _rows_in(body: bytes) -> list[dict[str, Any]]:
    """`{"rows": [...]}`, the list alone, or one row."""
    try:
        sent = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The body is not JSON ({error}). {_NO_ROWS}") from None
    if isinstance(sent, dict):
        sent = sent["rows"] if isinstance(sent.get("rows"), list) else [sent]
    if not (isinstance(sent, list) and sent and all(isinstance(row, dict) for row in sent)):
        raise ValueError(_NO_ROWS)
    return sent


def _for_this_machine(app: ASGIApp) -> ASGIApp:
    """A web page could otherwise point its own name at 127.0.0.1, and read the answers."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and not _is_local(Headers(scope=scope).get("host", "localhost")):
            error = "This server answers only to localhost. To serve other names, use --host."
            await as_json({"error": error}, 400)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guarded


def _is_local(host: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


async def _explain(_: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return as_json({"error": error.detail}, error.status_code, error.headers)
