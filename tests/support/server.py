"""A scriptable OpenAI-compatible server on loopback.

with Server(lambda call: "An answer.") as server:
    model = open_model(f"any@{server.url}", ModelOptions())
"""

import asyncio
import inspect
import json
import threading
from dataclasses import dataclass, field

from aiohttp import web


@dataclass(frozen=True)
class Call:
    """One request as the server saw it."""

    number: int
    """Its place in the order of arrival, from 0."""
    path: str
    """With the query."""
    headers: dict
    """With names in lower case."""
    body: dict
    in_flight: int
    """How many requests were open when it arrived, itself included."""

    @property
    def prompt(self):
        return self.body["messages"][-1]["content"]


@dataclass(frozen=True)
class Response:
    """A whole HTTP response. A body that is neither text nor bytes is sent as JSON."""

    status: int = 200
    body: object = ""
    headers: dict = field(default_factory=dict)


HANG_UP = Response(0)
"""Closes the connection without answering."""


def answer(content, *, model="served", finish_reason="stop", logprobs=None, **message):
    """A chat completion. Further keywords become fields of its message."""
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": content, **message},
        "finish_reason": finish_reason,
        "logprobs": logprobs,
    }
    usage = {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}
    return Response(
        200, {"model": model, "system_fingerprint": "fp_1", "choices": [choice], "usage": usage}
    )


def error(status, message="Something went wrong.", *, headers=None, **fields):
    """The usual error body. Further keywords, such as `code`, become its fields."""
    return Response(status, {"error": {"message": message, **fields}}, headers or {})


class Server:
    """Answers each `Call` with `script(call)`, a reply's text or a `Response`, after `delay` s.

    The script runs on the server's event loop: one that waits should be `async`.
    """

    def __init__(self, script=lambda call: "I cannot tell.", *, delay=0.0):
        self.script = script
        self.delay = delay
        self.calls = []
        self.peak_concurrency = 0
        self._in_flight = 0

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._runner = self._loop.run_until_complete(self._start())
        self.origin = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = f"{self.origin}/v1"
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _start(self):
        server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.05)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start()
        return runner

    async def _handle(self, request):
        body = (await request.content.read()).decode()
        body = json.loads(body) if request.content_type == "application/json" else body
        headers = {name.lower(): value for name, value in request.headers.items()}
        self._in_flight += 1
        self.peak_concurrency = max(self.peak_concurrency, self._in_flight)
        call = Call(len(self.calls), request.raw_path, headers, body, self._in_flight)
        self.calls.append(call)
        try:
            await asyncio.sleep(self.delay)
            response = self.script(call)
            if inspect.isawaitable(response):
                response = await response
        finally:
            self._in_flight -= 1
        if response is HANG_UP:
            request.transport.abort()
            return web.Response()
        if isinstance(response, str):
            response = answer(response, model=body.get("model", "served"))
        return _encode(response)


def _encode(response):
    body = response.body
    if not isinstance(body, str | bytes):
        body = json.dumps(body)
    return web.Response(
        status=response.status,
        body=body.encode() if isinstance(body, str) else body,
        headers={"Content-Type": "application/json", **response.headers},
    )
