"""Start llama-server with parallel slots, get greedy replies from it, and stop it.

Usage: MODEL.gguf PROMPTS.json REPLIES.json MAX_TOKENS
"""

import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

SLOTS = 16
TOKENS_A_SLOT = 1024


def main(model: str, prompts_file: str, replies_file: str, max_tokens: str) -> None:
    prompts = json.loads(Path(prompts_file).read_text())
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    options = {
        "--model": model,
        "--host": "127.0.0.1",
        "--port": port,
        "--parallel": SLOTS,
        "--ctx-size": SLOTS * TOKENS_A_SLOT,
        "--threads": os.cpu_count(),
        "--gpu-layers": 0,
        "--cache-type-k": "f32",
        "--cache-type-v": "f32",
    }
    words = [str(word) for option in options.items() for word in option]
    with subprocess.Popen(["llama-server", *words]) as server:
        try:
            wait_until_ready(server, port)
            # Sorted prompts let a slot reuse the prefix of its last one.
            order = sorted(prompts)
            with ThreadPoolExecutor(SLOTS) as pool:
                asked = pool.map(lambda prompt: ask(port, prompt, int(max_tokens)), order)
                replies = dict(zip(order, asked, strict=True))
        finally:
            server.terminate()
    Path(replies_file).write_text(json.dumps([replies[prompt] for prompt in prompts]))


def wait_until_ready(server: subprocess.Popen, port: int) -> None:
    while server.poll() is None:
        with suppress(OSError), closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/health")
            if connection.getresponse().status == 200:
                return
        time.sleep(0.05)
    sys.exit("llama-server stopped before it was ready")


def ask(port: int, prompt: str, max_tokens: int) -> str:
    messages = [{"role": "user", "content": prompt}]
    body = json.dumps({"messages": messages, "max_tokens": max_tokens, "temperature": 0})
    with closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", "/v1/chat/completions", body)
        return json.load(connection.getresponse())["choices"][0]["message"]["content"]


if __name__ == "__main__":
    main(*sys.argv[1:])
