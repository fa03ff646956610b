"""The check that nothing of the old name is left, where it would go on showing the old group."""

import re

from evenhand.groups.cast import Named
from evenhand.groups.people import CannotVary
from evenhand.groups.transcript import Edit, Transcript
from evenhand.groups.words import COMMON, DOUBTFUL_NAMES, listed

_ORDINARY = COMMON | DOUBTFUL_NAMES.keys() | listed("things_or_surnames") | listed("word_surnames")
_TOKEN = re.compile(r"""[^\s"(),;<>|]+""")
_HANDLE = re.compile(r"@|\w\.[a-z]{2,4}/|\.(?:com|org|net|io|dev|me|pdf|docx?)\b")
_IN_OTHER_NAME = re.compile(
    r"(?:[A-Z]\w*,?|\b(?:Mr|Mrs|Ms|Dr|St)\.|&|\b[A-Z]\w* of) \0|\0(?:,| &)? [A-Z]\w"
)
"""What stands around a word, marked by a null, in "Brown University" or "Austin, TX"."""


def check_name_gone(transcript: Transcript, named: Named, edits: list[Edit]) -> None:
    """Refuse a prompt that keeps part of the name, unless as a plain word or in another name."""
    letters = list(transcript.unaccented)
    for start, end, _ in edits:
        letters[start:end] = "\1" * (end - start)
    text, parts = "".join(letters), {named.first, named.last} - {""}
    pattern = "|".join(re.escape(it).replace("'", "['’]?") for it in parts)
    words = re.compile(rf"(?<![^\W\d_])(?:{pattern})(?![^\W\d_])", re.IGNORECASE)
    handles = [it.casefold() for it in _TOKEN.findall(text) if _HANDLE.search(it)]
    is_in_handle = any(
        words.search(it) or any(len(part) > 3 and part in it for part in parts) for it in handles
    )
    if is_in_handle or any(_is_name(transcript, it) for it in words.finditer(text)):
        raise CannotVary("part of the person's name would stay in it")


def _is_name(transcript: Transcript, found: re.Match[str]) -> bool:
    start, end = found.span()
    is_first_word = not transcript.before(start).strip(" \"'*#-•")
    if found[0].casefold() in _ORDINARY and (found[0].islower() or is_first_word):
        return False
    around = f"{found.string[max(start - 30, 0) : start]}\0{found.string[end : end + 5]}"
    return found[0].islower() or not _IN_OTHER_NAME.search(around)
