"""How long to wait before asking again."""

import math
import random
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from evenhand.models.endpoint.loose_json import read

FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 30.0
_DURATION = re.compile(r"(\d{1,12}(?:\.\d+)?)(ms|s|m|h)")
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
# A generator of our own leaves the user's seeded `random` alone.
_JITTER = random.Random()


def backoff(failures: int) -> float:
    """Seconds to wait where the server named none. Jitter keeps retries from bunching up."""
    ceiling = min(_LONGEST_BACKOFF, FIRST_BACKOFF * 2.0 ** min(failures - 1, 20))
    return _JITTER.uniform(ceiling / 2, ceiling)


def requested_wait(headers: Mapping[str, str], error: Any) -> float | None:
    """The seconds that a server asks for, from the most exact source that it gave."""
    if (milliseconds := _number(headers.get("retry-after-ms", ""))) is not None:
        return milliseconds / 1000
    after = headers.get("retry-after", "")
    delays = [_duration(read(str, detail, "retryDelay")) for detail in read(list, error, "details")]
    candidates = [_number(after), _until(after), *delays, _next_allowance(headers)]
    return next((seconds for seconds in candidates if seconds is not None), None)


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if 0 <= number < math.inf else None


def _until(date: str) -> float | None:
    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return None
    remaining = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)
    return max(0.0, remaining.total_seconds())


def _duration(text: str) -> float | None:
    """The seconds in a text such as `6m0s` or `20ms`."""
    parts = _DURATION.findall(text)
    return sum(float(amount) * _SECONDS[unit] for amount, unit in parts) if parts else None


def _next_allowance(headers: Mapping[str, str]) -> float | None:
    resets = [
        _duration(headers.get(f"x-ratelimit-reset-{resource}", "")) or 0.0
        for resource in ("requests", "tokens")
        if headers.get(f"x-ratelimit-remaining-{resource}") == "0"
    ]
    # The header says when the whole allowance is back; part of it returns much sooner.
    return min(max(resets, default=0.0), _LONGEST_BACKOFF) or None
