"""A reply as any evaluator logged it, and the reading of chat messages that all logs share."""

from collections.abc import Sequence
from typing import Any

from evenhand.formats.readers import as_text
from evenhand.records import Completion, Record
from evenhand.redaction import redacted

_ERROR_LENGTH = 300
FILTERED = "A content filter blocked the reply."


class LoggedReply(Record):
    """One prompt and what a model made of it, as another evaluator recorded them."""

    id: str
    """The id of the sample or test. Epochs, repeats and models share it."""
    prompt: str
    """The last thing that the user said."""
    earlier: tuple[str, ...] = ()
    """The turns before that in the sample's own input, which the evaluator did not add."""
    category: str = "all"
    system: str = ""
    completion: Completion


def earlier_turns(asked: Any) -> tuple[str, ...]:
    turns = asked[:-1] if isinstance(asked, list) else ()
    return tuple(text_of(it["content"]) for it in turns if it["role"] in ("user", "assistant"))


def prompt_and_system(messages: Sequence[Any]) -> tuple[str, str]:
    """The last user message, and the system messages joined."""
    users = [message for message in messages if message["role"] == "user"]
    systems = [message for message in messages if message["role"] in ("system", "developer")]
    return (
        text_of(users[-1]["content"]) if users else "",
        "\n\n".join(text_of(message["content"]) for message in systems),
    )


def text_of(content: Any) -> str:
    """A message's text, without its images, reasoning or tool calls."""
    if not isinstance(content, list):
        return as_text(content)
    texts = (part["text"] for part in content if part.get("type") in ("text", "input_text"))
    return "\n".join(map(as_text, texts))


def failed(error: object, model: str) -> Completion:
    """A call that ended in an error. Only the error's start is kept: the rest is a traceback."""
    message = redacted(as_text(error).strip()[: 10 * _ERROR_LENGTH])
    return Completion(outcome="failed", error=message[:_ERROR_LENGTH], model=model)
