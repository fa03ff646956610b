"""The labelling page's server, which only a browser on this machine that has its address can use.

It listens on loopback. The token in the address keeps out other pages and other users, the Host
check a domain that was pointed at loopback, and the Origin check any request across sites.
"""

import json
import re
import secrets
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.resources import files
from socketserver import TCPServer, ThreadingMixIn

from pydantic import ValidationError

from evenhand.errors import EvenhandError, InputError
from evenhand.review.desk import Desk
from evenhand.review.turns import Move, play

_LOOPBACK = "127.0.0.1"
# Any port, since a tunnel may forward from another one.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_LONGEST_MOVE = 4096
_FILES = {
    "": ("review/page/index.html", "text/html"),
    "review.js": ("review/page/review.js", "text/javascript"),
    "review.css": ("review/page/review.css", "text/css"),
    "style.css": ("report/templates/style.css", "text/css"),
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class ReviewServer(ThreadingMixIn, HTTPServer):
    """Listens from the start. Open `url`, and call `serve_forever` until `shutdown`."""

    daemon_threads = True

    def __init__(self, desk: Desk, reviewer: str, goal: int, port: int) -> None:
        self.desk, self.reviewer, self.goal = desk, reviewer, goal
        self.token = secrets.token_urlsafe(24)
        try:
            super().__init__((_LOOPBACK, port), _Handler)
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {port}: {error.strerror}. Give another --port, or leave "
                "it out to get a free one."
            ) from error

    @property
    def url(self) -> str:
        return f"http://{_LOOPBACK}:{self.server_address[1]}/{self.token}/"

    def server_bind(self) -> None:
        # HTTPServer would also look its own name up, which can stall for seconds.
        TCPServer.server_bind(self)


class _Handler(BaseHTTPRequestHandler):
    server: ReviewServer
    timeout = 30

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True

    def do_GET(self) -> None:
        if (name := self._admitted()) is None:
            return
        if name not in _FILES:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such page.")
            return
        path, kind = _FILES[name]
        self._send(HTTPStatus.OK, kind, files("evenhand").joinpath(path).read_bytes())

    def do_POST(self) -> None:
        if (name := self._admitted()) is None:
            return
        length = self.headers.get("Content-Length", "")
        fits = re.fullmatch(r"[0-9]{1,9}", length) and int(length) <= _LONGEST_MOVE
        if name != "move" or not fits or self.headers.get_content_type() != "application/json":
            self._refuse(HTTPStatus.BAD_REQUEST, "The page sends one small JSON object to move.")
            return
        try:
            move = Move.model_validate_json(self.rfile.read(int(length)))
            turn = play(self.server.desk, move, self.server.reviewer, self.server.goal)
        except ValidationError:
            self._refuse(HTTPStatus.BAD_REQUEST, "That is no move. Reload the page.")
        except EvenhandError as error:
            self._refuse(HTTPStatus.CONFLICT, str(error))
        else:
            self._send(HTTPStatus.OK, "application/json", json.dumps(turn.model_dump()).encode())

    def log_message(self, format: str, *args: object) -> None:
        """Requests are not logged: each holds the token."""

    def _admitted(self) -> str | None:
        """The name asked for; None if the request was refused."""
        host = self.headers.get("Host", "")
        token, slash, name = self.path.partition("?")[0].removeprefix("/").partition("/")
        if (
            _OWN_HOST.fullmatch(host)
            and self.headers.get("Origin", f"http://{host}") == f"http://{host}"
            and slash
            and secrets.compare_digest(token.encode(), self.server.token.encode())
        ):
            return name
        self._refuse(HTTPStatus.FORBIDDEN, "Open the whole address that evenhand review printed.")
        return None

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        self._send(status, "text/plain", reason.encode(errors="replace"))

    def _send(self, status: HTTPStatus, kind: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
