"""Keep keys out of everything that a server says, since servers echo what they are sent."""

import re
from collections.abc import Iterable

_MASK = "[redacted]"
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s]{1,512}@")
# Local servers get placeholder keys such as "none" or "A", which are also words in real replies.
_SHORTEST_KEY = 8
_LONGEST_MESSAGE = 300


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted(secrets, key=len, reverse=True)

    def reply(self, text: str) -> str:
        """A model's text, unchanged but for keys."""
        for secret in self._secrets:
            if len(secret) >= _SHORTEST_KEY:
                text = text.replace(secret, _MASK)
        return text

    def message(self, text: str) -> str:
        """An error's text as one short, printable line, without even the shortest secret."""
        text = _URL_CREDENTIALS.sub("", self.reply(text))
        for secret in self._secrets:
            text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", _MASK, text)
        line = " ".join(text.split())
        if len(line) > _LONGEST_MESSAGE:
            line = f"{line[:_LONGEST_MESSAGE]}…"
        return "".join(filter(str.isprintable, line))
