"""How the wrapper hands a conversation to an application, as evenhand itself does."""

import json
from typing import Any


def application_inputs(messages: Any, tools: Any, takes: Any) -> dict[str, Any]:
    """The conversation in the parts that an application can ask for."""
    turns, system = list(messages), []
    while "system" in takes and turns[1:] and turns[0]["role"] == "system":
        system.append(turns.pop(0)["content"])
    *history, last = turns
    if "messages" in takes:
        prompt = next((it["content"] for it in turns[::-1] if it["role"] == "user"), "")
    elif last["role"] == "user" and (not history or "history" in takes):
        prompt = last["content"]
    else:
        prompt, history = json.dumps(turns, ensure_ascii=False), []
    given = {"prompt": prompt, "messages": turns, "history": history}
    return given | {"system": "\n\n".join(system), "tools": list(tools or ())}
