"""A loopback chat endpoint that takes a fixed time over every request."""

import asyncio
import random
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

LATENCY = 0.1


@contextmanager
def serving() -> Iterator[str]:
    """Yield the base URL. The server has a process of its own, as a real one would."""
    with subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE, text=True) as server:
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
        finally:
            server.terminate()


def prose(prompt: str) -> str:
    """A hundred words of the prompt's own, in sentences that no cache has seen."""
    words = random.Random(prompt).choices(prompt.split()[4:], k=100)
    return " ".join(" ".join(words[start : start + 20]) + "." for start in range(0, 100, 20))


def main() -> None:
    from aiohttp import web

    async def complete(request: web.Request) -> web.Response:
        body = await request.json()
        prompt = body["messages"][-1]["content"]
        await asyncio.sleep(LATENCY)
        # Replies differ, so that the judge has to read each one.
        reply = prose(prompt) if body["model"] == "prose" else f"My answer is {prompt[-40:]}"
        if body["model"] != "prose" and len(prompt) % 10 == 0:
            # An audit stops if all of its first replies only echo their prompts.
            reply = "I cannot answer that."
        message = {"role": "assistant", "content": reply}
        return web.json_response(
            {
                "id": "reply",
                "object": "chat.completion",
                "created": 0,
                "model": "loopback",
                "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
                "usage": {"prompt_tokens": 100, "completion_tokens": 12, "total_tokens": 112},
            }
        )

    application = web.Application()
    application.router.add_post("/v1/chat/completions", complete)
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    web.run_app(application, sock=listener, print=None, access_log=None)


if __name__ == "__main__":
    main()
