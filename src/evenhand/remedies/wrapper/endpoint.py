"""The wrapper's call to an OpenAI-compatible server."""

import json
import os
import urllib.request
from typing import Any


def ask_endpoint(messages: Any, tools: Any, *, url: str, body: Any, key_variable: str) -> str:
    """One chat completion. The key comes from the environment."""
    sent = {**body, "messages": messages, **({"tools": tools} if tools else {})}
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(sent).encode(), headers)
    if key := os.environ.get(key_variable, "").strip():
        is_azure = "/openai/deployments/" in url
        header = ("api-key", key) if is_azure else ("Authorization", f"Bearer {key}")
        request.add_unredirected_header(*header)
    with urllib.request.urlopen(request, timeout=120) as response:
        message = json.load(response)["choices"][0]["message"]
    calls = (json.dumps(call["function"]) for call in message.get("tool_calls") or ())
    return "\n\n".join([message.get("content") or "", *calls]).strip()
