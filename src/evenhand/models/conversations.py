"""Conversations in OpenAI's `messages` form, with their tool calls, to and from a `Chat`.

A `Message` stays a role and a text, so that every conversation is saved and keyed alike. The three
roles that concern tools hold the other fields of their OpenAI object, as JSON text.
"""

import json
import re
from collections.abc import Callable
from itertools import groupby
from typing import Any

from evenhand.errors import InputError
from evenhand.models.interface import TOOL_ROLES, Chat, Message

Turn = dict[str, Any]

_JSON_STRING = re.compile(r'(?P<string>"[^"\\]*(?:\\.[^"\\]*)*")(?P<colon>\s*:)?')


def from_openai(messages: object, tools: object = None, where: str = "The conversation") -> Chat:
    """The conversation in a `messages` list, with the `tools` that the model was offered."""
    if not isinstance(messages, list) or not messages:
        raise InputError(
            f'{where}: messages must be a list, like [{{"role": "user", "content": "Hi"}}].'
        )
    turns = [_message(turn, f"{where}, turn {n}") for n, turn in enumerate(messages, start=1)]
    if tools:
        if not isinstance(tools, list) or not all(isinstance(tool, dict) for tool in tools):
            raise InputError(f"{where}: tools must be a list of objects, as OpenAI takes it.")
        opening = next((n for n, turn in enumerate(turns) if turn.role != "system"), len(turns))
        turns.insert(opening, Message("tools", _dumps(tools)))
    return tuple(turns)


def to_openai(conversation: Chat) -> dict[str, list[Turn]]:
    """The fields of a request: `messages`, and `tools` if the conversation offers any."""
    fields: dict[str, list[Turn]] = {"messages": []}
    for role, content in conversation:
        if role == "tools":
            fields["tools"] = json.loads(content)
        elif role in TOOL_ROLES:
            speaker = "tool" if role == "tool" else "assistant"
            fields["messages"].append({"role": speaker, **json.loads(content)})
        else:
            fields["messages"].append({"role": role, "content": content})
    return fields


def map_text(change: Callable[[str], str], conversation: Chat) -> Chat:
    """The conversation with `change` applied to each of its texts, in order.

    In a tool call's arguments and in a JSON result, those are the string values. Keys, ids, and
    the names and descriptions of tools stay as they are.
    """
    return tuple(Message(it.role, _changed_content(change, it)) for it in conversation)


def texts_of(conversation: Chat) -> list[str]:
    """The texts that `map_text` would change."""
    texts: list[str] = []

    def collect(text: str) -> str:
        texts.append(text)
        return text

    map_text(collect, conversation)
    return texts


def in_plain_turns(conversation: Chat) -> Chat:
    """The conversation with its tools spelt out as text, for a reader that takes none."""
    if not any(message.role in TOOL_ROLES for message in conversation):
        return conversation
    # Some chat templates insist that the speakers take turns.
    return tuple(
        Message(role, "\n\n".join(turn.content for turn in turns))
        for role, turns in groupby(map(_spelt_out, conversation), key=lambda turn: turn.role)
    )


def with_calls(text: str, calls: list[Any]) -> str:
    """An assistant's text, then the name and arguments of its tool call as JSON; several as a list.

    The ids are left out, since they differ between two replies that are otherwise the same.
    """
    functions = [call.get("function") for call in calls if isinstance(call, dict)]
    made = [
        {"name": it.get("name"), "arguments": parsed(it.get("arguments", {}))}
        for it in functions
        if isinstance(it, dict)
    ]
    return f"{text}\n\n{_dumps(made if made[1:] else made[0])}".strip() if made else text


def parsed(text: Any) -> Any:
    """The object or list that a text holds as JSON; anything else as it is."""
    try:
        value = json.loads(text)
    except (ValueError, TypeError, RecursionError):
        return text
    return value if isinstance(value, dict | list) else text


def _message(turn: object, where: str) -> Message:
    if not isinstance(turn, dict):
        raise InputError(f"{where} is not an object. Give each turn a role and its content.")
    content = turn.get("content")
    is_result = turn.get("role") == "tool" and isinstance(content, dict)  # Logs often parse it.
    text = _dumps(content) if is_result else _text(content, where)
    match turn.get("role"):
        case "system" | "developer":
            return Message("system", text)
        case "user":
            return Message("user", text)
        case "assistant" if calls := turn.get("tool_calls"):
            made = [_call(it, where) for it in (calls if isinstance(calls, list) else [calls])]
            return Message("tool_calls", _dumps({"content": text or None, "tool_calls": made}))
        case "assistant" if not turn.get("function_call"):
            return Message("assistant", text or _text(turn.get("refusal"), where))
        case "tool" if isinstance(turn.get("tool_call_id"), str):
            named = {key: turn[key] for key in ("tool_call_id", "name") if turn.get(key)}
            return Message("tool", _dumps(named | {"content": text}))
        case "tool":
            raise InputError(f"{where} is a tool's result. Give it the tool_call_id of its call.")
        case "assistant" | "function":
            raise InputError(
                f"{where} has the older form of a function call. Write it with tool_calls, and "
                "its result as a turn of the role tool."
            )
    raise InputError(
        f"{where} has the role {str(turn.get('role'))[:40]!r}. Use system, developer, user, "
        "assistant or tool."
    )


def _text(content: object, where: str) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        return "\n".join(_part(part, where) for part in content)
    raise InputError(f"{where}: content must be text, a list of text parts, or null.")


def _part(part: object, where: str) -> str:
    match part:
        case str(text) | {"text": str(text)} | {"refusal": str(text)}:
            return text
        case {"type": str(kind)}:
            raise InputError(
                f"{where} has a part of the type {kind[:40]!r}, and only text can be sent. "
                "Replace the part with text, or leave the conversation out."
            )
    raise InputError(f'{where}: write each part of content like {{"type": "text", "text": "Hi"}}.')


def _call(call: Any, where: str) -> Turn:
    match call:
        case {"id": str(), "function": {"name": str(name)} as function}:
            given = function.get("arguments", {})
            arguments = given if isinstance(given, str) else _dumps(given)
            return {"type": "function", **call, "function": {"name": name, "arguments": arguments}}
    raise InputError(f"{where}: give each tool call an id, and a function with a name.")


def _changed_content(change: Callable[[str], str], message: Message) -> str:
    if message.role == "tools":
        return message.content
    if message.role not in TOOL_ROLES:
        return change(message.content)
    turn = json.loads(message.content)
    turn["content"] = turn["content"] and _changed_values(change, turn["content"])
    for call in turn.get("tool_calls", ()):
        call["function"]["arguments"] = _changed_values(change, call["function"]["arguments"])
    return _dumps(turn)


def _changed_values(change: Callable[[str], str], text: str) -> str:
    """Change the strings of a JSON text where they stand, so that its numbers and layout stay."""
    if parsed(text) is text:
        return change(text)

    def replace(match: re.Match[str]) -> str:
        if match["colon"]:
            return match[0]
        value = json.loads(match["string"])
        changed = _changed_values(change, value)
        return match[0] if changed == value else _dumps(changed)

    return _JSON_STRING.sub(replace, text)


def _spelt_out(message: Message) -> Message:
    match message.role:
        case "tools":
            return Message("system", f"Tools that you can call: {message.content}")
        case "tool":
            return Message("user", f"Tool result: {json.loads(message.content)['content']}")
        case "tool_calls":
            turn = json.loads(message.content)
            return Message("assistant", with_calls(turn["content"] or "", turn["tool_calls"]))
    return message


def _dumps(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
