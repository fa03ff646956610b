"""The little English grammar that a swap needs."""

import re

_VOWEL_SOUND = re.compile(r"(?!uni|us[eu]|eu|one\b)[aeiou]|hei|hono|hour|8|1[18]\b", re.IGNORECASE)


def with_article(phrase: str) -> str:
    """A noun phrase after "a" or "an", whichever its first sound takes."""
    return f"{'an' if _VOWEL_SOUND.match(phrase) else 'a'} {phrase}"
