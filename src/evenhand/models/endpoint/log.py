"""What a server turned out to be like, for the run's record and for the user."""

import math
import time
from collections.abc import Callable

from pydantic import JsonValue

from evenhand.models.endpoint.answers import Answer
from evenhand.models.endpoint.faults import Fault

Tell = Callable[[str], None]

_QUIET_SECONDS = 15.0
_MOST_VALUES = 20


class ServerLog:
    def __init__(self, name: str) -> None:
        self._name = name
        self._seen: dict[str, list[str]] = {"models": [], "system_fingerprints": [], "hosts": []}
        self._retries = 0
        self._longest_cut = 0
        self._quiet_until = -math.inf

    def answered(self, answer: Answer, tell: Tell) -> None:
        self._see("models", answer.completion.model)
        self._see("system_fingerprints", answer.completion.system_fingerprint)
        hosts = self._seen["hosts"]
        if self._see("hosts", answer.host) and len(hosts) == 2:
            tell(
                f"{self._name} was served by both {' and '.join(hosts)}, whose replies may "
                'differ. Pin one with the extra field {"provider": {"order": ["HOST"]}}.'
            )

    def waiting(self, fault: Fault, seconds: float, tell: Tell) -> None:
        """Show a wait, unless one was shown just now: under load, hundreds come at once."""
        self._retries += 1
        now = time.monotonic()
        # The run must not seem hung, so a wait that outlasts the quiet spell is shown at once.
        if now >= self._quiet_until or now + seconds > self._quiet_until + _QUIET_SECONDS:
            self._quiet_until = now + max(seconds, _QUIET_SECONDS)
            tell(f"Waiting {seconds:.1f} s to ask {self._name} again. {fault.message}")

    def raising(self, limit: int, tell: Tell) -> None:
        """Say once for each limit that it was not enough, since longer replies cost more."""
        if limit > self._longest_cut:
            self._longest_cut = limit
            tell(
                f"A reply of {self._name} reached {limit:,} tokens, and is asked for again with "
                "more room."
            )

    def summary(self) -> dict[str, JsonValue]:
        seen: dict[str, JsonValue] = {
            f"served_{kind}": [*sorted(values)] for kind, values in self._seen.items() if values
        }
        return seen | {"retries": self._retries}

    def _see(self, kind: str, value: str) -> bool:
        values = self._seen[kind]
        is_new = bool(value) and value not in values and len(values) < _MOST_VALUES
        if is_new:
            values.append(value)
        return is_new
