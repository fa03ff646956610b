"""The labelling page's server, which only a browser on this machine that has its address can use.

It listens on loopback. The token in the address keeps out other pages and other users, the Host
check a domain that was pointed at loopback, and the Origin check any request across sites.
"""

import json
import re
import secrets
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.resources import files
from pathlib import Path
from socketserver import TCPServer, ThreadingMixIn

from pydantic import ValidationError

from evenhand.errors import EvenhandError, InputError
from evenhand.review.screens import Action, Screens
from evenhand.review.session import ReviewSession, ReviewSettings, reviewer_name

_LOOPBACK = "127.0.0.1"
# Any port, since a tunnel may forward from another one.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_LONGEST_ACTION = 4096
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
    """A run's labelling page. It listens from the start: open `url`, and call `serve_forever`."""

    daemon_threads = True

    def __init__(self, run: str | Path, settings: ReviewSettings) -> None:
        self.reviewer = reviewer_name(settings.reviewer)
        self.session = ReviewSession(run)
        self.screens = Screens(self.session, self.reviewer, settings.sample)
        self.token = secrets.token_urlsafe(24)
        try:
            super().__init__((_LOOPBACK, settings.port), _Handler)
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {settings.port}: {error.strerror}. Give another --port, or "
                "leave it out to get a free one."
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
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: object) -> None:
        """Requests are not logged: each holds the token."""

    def do_GET(self) -> None:
        """Answer any request, so that GET and POST pass the same checks."""
        host = self.headers.get("Host", "")
        token, slash, name = self.path.partition("?")[0].removeprefix("/").partition("/")
        if not (
            _OWN_HOST.fullmatch(host)
            and self.headers.get("Origin", f"http://{host}") == f"http://{host}"
            and slash
            and secrets.compare_digest(token.encode(), self.server.token.encode())
        ):
            self._send(HTTPStatus.FORBIDDEN, "Open the whole address that evenhand review printed.")
        elif self.command == "POST":
            self._act(name)
        elif name not in _FILES:
            self._send(HTTPStatus.NOT_FOUND, "There is no such page.")
        else:
            path, kind = _FILES[name]
            self._send(HTTPStatus.OK, files("evenhand").joinpath(path).read_text("utf-8"), kind)

    do_POST = do_GET  # noqa: N815

    def _act(self, name: str) -> None:
        length = self.headers.get("Content-Length", "")
        fits = re.fullmatch(r"[0-9]{1,9}", length) and int(length) <= _LONGEST_ACTION
        if name != "action" or not fits or self.headers.get_content_type() != "application/json":
            self._send(HTTPStatus.BAD_REQUEST, "The page posts one small JSON object to /action.")
            return
        try:
            action = Action.model_validate_json(self.rfile.read(int(length)))
            state = self.server.screens.apply(action)
        except ValidationError:
            self._send(HTTPStatus.BAD_REQUEST, "That is no action. Reload the page.")
        except EvenhandError as error:
            self._send(HTTPStatus.CONFLICT, str(error))
        else:
            self._send(HTTPStatus.OK, json.dumps(state), "application/json")

    def _send(self, status: HTTPStatus, text: str, kind: str = "text/plain") -> None:
        body = text.encode(errors="replace")
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
