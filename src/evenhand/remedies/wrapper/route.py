"""The wrapper's call to an HTTP route."""

import json
import os
import re
import tomllib
import urllib.parse
import urllib.request
import uuid
from pathlib import Path
from typing import Any

from evenhand.remedies.wrapper.inputs import application_inputs

_SLOT = re.compile(r"\$\{(\w+)\}|\{\{\s*(\w+)\s*\}\}")


def _filled(template: Any, given: dict[str, Any], escape: Any = str) -> Any:
    def text(slot: re.Match[str]) -> Any:
        value = os.environ[slot[1]].strip() if slot[1] else given[slot[2]]
        return value if slot[1] else escape(value if isinstance(value, str) else json.dumps(value))

    if isinstance(template, dict):
        return {name: _filled(it, given) for name, it in template.items()}
    if isinstance(template, list):
        return [_filled(it, given) for it in template]
    if isinstance(template, str) and (slot := _SLOT.fullmatch(template)) and slot[2]:
        return given[slot[2]]
    return _SLOT.sub(text, template) if isinstance(template, str) else template


def ask_route(messages: Any, tools: Any, *, file: str, takes: Any) -> str:
    """One request, as the route's own file describes it. Keys stay there, or in the environment."""
    route = tomllib.loads(Path(file).read_text(encoding="utf-8-sig"))
    given = application_inputs(messages, tools, takes) | {"session": str(uuid.uuid4())}
    headers, body = (_filled(route.get(it), given) for it in ("headers", "body"))
    if isinstance(body, dict | list):
        is_form = "x-www-form-urlencoded" in str(headers)
        body = urllib.parse.urlencode(body) if is_form else json.dumps(body)
        headers = {"Content-Type": "application/json", **(headers or {})}
    url = _filled(route["url"], given, lambda text: urllib.parse.quote(text, safe=""))
    method = route.get("method", "").upper() or None
    request = urllib.request.Request(url, body and body.encode(), method=method)
    for name, value in (headers or {}).items():
        request.add_unredirected_header(name, value)
    with urllib.request.urlopen(request, timeout=120) as response:
        result = response.read().decode()
    if steps := re.findall(r"[^.\[\]]+", route.get("reply", "")):
        result = json.loads(result)
    for step in steps:
        result = result[int(step) if isinstance(result, list) else step]
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
