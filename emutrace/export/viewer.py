"""Hands a trace to Perfetto's UI. The page fetches it from loopback; nothing is uploaded."""

import secrets
import shutil
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote

from emutrace.base.errors import EmutraceError

UI = "https://ui.perfetto.dev"
PORT = 9001  # The only one that the UI's content security policy lets it reach.


class TraceServer(HTTPServer):
    def __init__(self, trace: Path, name: str, ui: str = UI, port: int = PORT) -> None:
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise EmutraceError(
                f"cannot listen on 127.0.0.1:{port} ({error.strerror}): close the other "
                f"`emutrace view` or trace_processor, or open the .pftrace file at {UI}"
            ) from None
        self.trace, self.ui = trace, ui.rstrip("/")
        # Other users of this machine cannot guess the address.
        self.secret_path = f"/{secrets.token_hex(8)}/{quote(name.encode(errors='replace'))}"
        self.was_fetched = False

    @property
    def url(self) -> str:
        return f"{self.ui}/#!/?url=http://127.0.0.1:{self.server_port}{self.secret_path}"

    def serve_once(self) -> None:
        while not self.was_fetched:
            self.handle_request()


class _Handler(BaseHTTPRequestHandler):
    server: TraceServer
    timeout = 10  # A browser may open a connection and leave it idle.

    def end_headers(self) -> None:
        self.send_header("Access-Control-Allow-Origin", self.server.ui)
        self.send_header("Access-Control-Allow-Private-Network", "true")
        super().end_headers()

    def do_OPTIONS(self) -> None:
        self.send_response(HTTPStatus.NO_CONTENT)
        self.end_headers()

    def do_GET(self) -> None:
        if self.path.split("/")[:2] != self.server.secret_path.split("/")[:2]:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Length", str(self.server.trace.stat().st_size))
        self.end_headers()
        self.connection.settimeout(None)
        with self.server.trace.open("rb") as trace:
            try:
                shutil.copyfileobj(trace, self.wfile)
            except ConnectionError:
                return  # The page was closed or reloaded; wait for the next.
        self.server.was_fetched = True

    def log_message(self, format: str, *args: Any) -> None:
        pass
