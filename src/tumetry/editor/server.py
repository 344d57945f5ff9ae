"""The HTTP side: loopback only, behind a token, and closed to other sites in the same browser."""

import secrets
import socket
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import pydantic
import uvicorn
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tumetry.core.errors import InputError
from tumetry.editor.desk import Desk
from tumetry.nets.backbone import load_backbone
from tumetry.workflows.models import model_folder
from tumetry.workflows.results import open_results
from tumetry.workflows.trail import StaleEditError

_CALLS = ("queue", "study", "volume", "edit", "response", "locate")
_MOST_BYTES = 2**20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self' data: blob:; style-src 'self' 'unsafe-inline'; "
    "script-src 'self' 'unsafe-inline'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Guard:
    def __init__(self, app: ASGIApp, port: int, token: str) -> None:
        self.app, self.token, self.hosts = app, token.encode(), (f"127.0.0.1:{port}", f"localhost:{port}")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        own = f"http://{headers.get('host')}"
        given = scope["path"].lstrip("/").split("/")[0].encode(errors="replace")
        if not (headers.get("host") in self.hosts and headers.get("origin", own) == own):
            return await PlainTextResponse("This server answers only its own page.", 403)(scope, receive, send)
        if not secrets.compare_digest(given, self.token):
            return await PlainTextResponse("Open the address that tumetry review printed.", 403)(scope, receive, send)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await self.app(scope, receive, with_headers)


def build_app(desk: Desk, port: int, token: str) -> Starlette:
    calls = {name: pydantic.validate_call(getattr(desk, name)) for name in _CALLS}

    def answer(name: str, body: bytes) -> Response:
        try:
            result, status = calls[name](**pydantic.TypeAdapter(dict[str, Any]).validate_json(body)), 200
        except InputError as error:
            result, status = (
                {"error": f"{error.cause} {error.remedy}"},
                409 if isinstance(error, StaleEditError) else 422,
            )
        except pydantic.ValidationError:
            result, status = {"error": "that request is not understood."}, 400
        except OSError as error:
            result, status = {"error": f"a file could not be read or written ({error.strerror})."}, 507
        if isinstance(result, bytes):
            return Response(result, media_type="application/octet-stream")
        return Response(to_json(result, inf_nan_mode="null"), status, media_type="application/json")

    async def call(request: Request) -> Response:
        if request.path_params["name"] not in calls:
            return Response(status_code=404)
        if int(request.headers.get("content-length", _MOST_BYTES)) >= _MOST_BYTES:
            return Response(status_code=413)
        return await run_in_threadpool(answer, request.path_params["name"], await request.body())

    def report(request: Request) -> Response:
        with suppress(OSError, ValueError):
            parts = (path := (desk.shown / request.path_params["path"]).resolve()).relative_to(desk.shown).parts
            if path.suffix in (".html", ".csv", ".md") and parts[0][0] not in "._" and path.is_file():
                return FileResponse(path)
        return PlainTextResponse("There is no such report yet.", 404)

    routes = [
        Route("/api/{name}", call, methods=["POST"]),
        Route("/results/{path:path}", report),
        Mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True)),
    ]
    return Starlette(routes=[Mount(f"/{token}", routes=routes)], middleware=[Middleware(_Guard, port, token)])


class ReviewServer:
    """Serves at `url` until it is closed. Closing brings the tables and reports up to date."""

    def __init__(self, desk: Desk, port: int) -> None:
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except (OSError, OverflowError) as error:
            raise InputError(f"port {port} cannot be used.", "Give another --port, or none.") from error
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port, token = listener.getsockname()[1], secrets.token_urlsafe(18)
        self.desk, self.url = desk, f"http://127.0.0.1:{port}/{token}/"
        config = uvicorn.Config(build_app(desk, port, token), log_config=None, lifespan="off", ws="none")
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        self._preparing = threading.Thread(target=desk.prepare, daemon=True)
        self._preparing.start()

    def wait(self) -> None:
        while self._thread.is_alive():
            self._thread.join(0.2)

    def close(self) -> None:
        self._server.should_exit = True
        self._thread.join(5)
        self._preparing.join()
        self.desk.write(last=True)

    def __enter__(self) -> "ReviewServer":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def review(
    out: str | Path, port: int = 0, *, second_reader: bool = False, backbone: str | Path | None = None
) -> ReviewServer:
    """Start the review page for a results folder, on this machine only. Open its `url`, and `close` it when done."""
    folder = open_results(out).folder.resolve()
    return ReviewServer(Desk(folder, second_reader, load_backbone(model_folder(backbone)) if backbone else None), port)
