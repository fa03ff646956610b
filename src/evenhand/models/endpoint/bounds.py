"""Learn from a server's errors how high a token limit it takes."""

import re

from evenhand.models.endpoint.faults import Cause, Fault
from evenhand.models.interface import Request
from evenhand.models.room import CEILING

_LEAST_GUESS = 128
_LEAST_LIMIT = 16
# Few prompts have more tokens than this makes out, and for those the server's error corrects it.
_BYTES_PER_TOKEN = 3
_TEMPLATE_TOKENS = 32

_CONTEXT = re.compile(
    r"(?:context (?:length|size|window|limit)|max_model_len|max_new_tokens` must be <=|\): Limit)"
    r"\D{0,24}(\d{3,9})",
    re.IGNORECASE,
)
_PROMPT = re.compile(
    r"(?<!at least )\b(\d{1,9}) "
    r"(?:`?inputs?`? tokens|in (?:the messages|your prompt)|tokens from the input|of text input)"
)
_NUMBER = re.compile(r"(?<![\w.-])(?<!HTTP )(\d{3,9})(?![\w-])( \(exclusive\))?")


class Bounds:
    """The context and the longest reply that a server has stated."""

    def __init__(self) -> None:
        self._context: int | None = None
        self._output = CEILING

    def most(self, request: Request) -> int:
        """The highest limit that is likely to be taken for `request`."""
        if self._context is None:
            return self._output
        left = self._context - _prompt_tokens(request)
        # For a long prompt the estimate could cost most of the room, so the server is left to say.
        return min(self._output, left) if 2 * left > self._context else self._output

    def learn(self, fault: Fault, limit: int) -> None:
        """Take in what an error states, after a request with `limit`."""
        if context := _CONTEXT.search(fault.message):
            self._context = int(context[1])
        elif fault.blames_limit and fault.cause is Cause.REJECTED:
            stated = [int(number) - bool(less) for number, less in _NUMBER.findall(fault.message)]
            lower = (number for number in stated if _LEAST_GUESS <= number < limit)
            self._output = min(self._output, max(lower, default=CEILING))

    def lowered(self, fault: Fault, request: Request, limit: int) -> int | None:
        """The limit to try after `limit` was refused; None if there is no room for a reply."""
        self.learn(fault, limit)
        context, prompt = _CONTEXT.search(fault.message), _PROMPT.search(fault.message)
        if context and prompt and (left := int(context[1]) - int(prompt[1])) < limit:
            return left if left >= _LEAST_LIMIT else None
        if (most := self.most(request)) < limit:
            return most
        return limit // 2 if limit // 2 >= _LEAST_GUESS else None


def _prompt_tokens(request: Request) -> int:
    size = sum(len(message.content.encode(errors="replace")) for message in request.messages)
    return size // _BYTES_PER_TOKEN + _TEMPLATE_TOKENS
