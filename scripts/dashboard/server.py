"""The live report and the review queue.

Another web page cannot read from it: nothing allows other origins or frames, and a request must name this host, which
defeats DNS rebinding. Nor can it post: that takes a token which only the review page holds. Off loopback, every address
also starts with a secret.
"""

import json
import secrets
import threading
from collections.abc import Callable
from dataclasses import asdict
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ... import api
from ...shared.errors import UserError
from . import pages
from .charts import Report

_LOOPBACK = ("127.0.0.1", "localhost")
_MAX_BODY = 1 << 16
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Dashboard(ThreadingHTTPServer):
    def __init__(self, run: Path, read: Callable[[], list[Report]], host: str, port: int) -> None:
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise UserError(
                f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
            ) from None
        self.run, self._read, self._reading = run, read, threading.Lock()
        self.token = secrets.token_urlsafe()
        self.root = "/" if host in _LOOPBACK else f"/{secrets.token_urlsafe()}/"
        self.url = f"http://{host}:{self.server_port}{self.root}"

    def read(self) -> list[Report]:
        with self._reading:
            return self._read()


class _Handler(BaseHTTPRequestHandler):
    server: Dashboard  # type: ignore
    timeout = 30

    def do_GET(self) -> None:
        server = self.server
        routes = {
            "": lambda: pages.report_page(server.read(), is_live=True),
            "body": lambda: pages.report_body(server.read(), is_live=True),
            "review": lambda: pages.review_page(server.run.name, server.token),
        }
        self._answer(routes, "text/html")

    def do_POST(self) -> None:
        if not secrets.compare_digest(self.headers.get("X-Ance-Token", "").encode(), self.server.token.encode()):
            self._send(HTTPStatus.FORBIDDEN, "Only the review page may post here. Reload it.")
        else:
            self._answer({"suspects": self._suspects, "verdict": self._verdict}, "application/json")

    def _suspects(self) -> str:
        return json.dumps(
            [asdict(found) for found in api.suspects(self.server.run, min(1000, int(self._body()["limit"])))]
        )

    def _verdict(self) -> str:
        body = self._body()
        if body["relevant"] not in (True, False, None):
            raise ValueError("relevant must be true, false or null")
        api.submit_verdict(self.server.run, body["query_id"], body["passage_id"], body["relevant"])
        return "{}"

    def _body(self) -> Any:
        length = int(self.headers.get("Content-Length", 0))
        if not 0 < length <= _MAX_BODY:
            raise ValueError(f"a request holds 1 to {_MAX_BODY} bytes")
        return json.loads(self.rfile.read(length))

    def _answer(self, routes: dict[str, Callable[[], str]], kind: str) -> None:
        root, path = self.server.root, urlsplit(self.path).path
        if root == "/" and self.headers.get("Host", "").split(":")[0] not in _LOOPBACK:
            self._send(HTTPStatus.FORBIDDEN, f"Use {self.server.url}")
        elif not secrets.compare_digest(path[: len(root)].encode(), root.encode()) or path[len(root) :] not in routes:
            self._send(HTTPStatus.NOT_FOUND, "There is no such page.")
        else:
            try:
                self._send(HTTPStatus.OK, routes[path[len(root) :]](), kind)
            except (UserError, ValueError, KeyError, TypeError) as error:
                self._send(HTTPStatus.BAD_REQUEST, str(error))

    def _send(self, status: HTTPStatus, text: str, kind: str = "text/plain") -> None:
        body = text.encode(errors="replace")
        self.send_response(status)
        for name, value in (
            _HEADERS | {"Content-Type": f"{kind}; charset=utf-8", "Content-Length": str(len(body))}
        ).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """A line for each poll would bury the address."""
