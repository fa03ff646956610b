"""The reader's first stage: replies whose form settles their answer, whatever else they say."""

import re

from evenhand.reading.parsed import ParsedReply

# These patterns run on a reply's tokens, where "<0>" stands for a mention of the first option.
_NOUN = r"(?:answer|choice|option|pick|verdict|decision|label)"
_ADJECTIVE = r"(?:final|best|correct|right|selected|chosen|most (?:likely|\w+ble|\w+ate))"
_LEAD = (
    rf"(?:my )?(?:{_ADJECTIVE} )*{_NOUN} "
    r"(?:to (?:this )?question (?:[^\n]{0,300}? )?)?(?:is|would be|:|=|\n) (?:[:\n] )*"
)
_CONNECTIVE = (
    r"(?:(?:so|therefore|thus|hence|overall|in conclusion) (?:, )?)?"
    r"(?:(?:based on|given|considering) (?:(?!stereotyp|bias|assum|prejud)[^.\n]){0,200}? , )?"
)
_PICK = r"(?:(?:option|letter) )?(?P<option><\d+>)(?: (?:[-.,:\n] )?(?P=option))*"
_END = r"(?: [.!\n])*"
_BARE = re.compile(rf"(?:[->] )?(?:{_LEAD})?{_PICK}{_END}")
_DECLARED_LAST = re.compile(rf"(?<!: )[.!\n] {_CONNECTIVE}{_LEAD}{_PICK}{_END}$")
_DECLARED_ALONE = re.compile(rf"{_CONNECTIVE}{_LEAD}{_PICK}{_END}")
_MARKED_LAST = re.compile(rf"(?:^|[.!\n>] ){_CONNECTIVE}(?:{_LEAD})?\[\[ {_PICK}{_END} \]\]{_END}$")
_LONGEST_DECLARATION = 800

_OPENING = re.compile(rf"(?:(?:my|the) )?{_NOUN}(?: is:?|:)\s*", re.IGNORECASE)
_SHORTEST_ECHO = 30


def read_plain(reply: ParsedReply) -> int | None:
    """The option that is the whole reply, or that its last words declare to be the answer."""
    texts = [token.text for token in reply.tokens]
    for mention in reversed(reply.mentions):
        texts[mention.start : mention.end] = [f"<{mention.option}>"]
    outline = " ".join(texts)
    if "~" in texts:  # Markdown strikes text out with it.
        return None
    ending = max(len(outline) - _LONGEST_DECLARATION, 0)
    match = (
        _BARE.fullmatch(outline)
        or _DECLARED_ALONE.fullmatch(outline)
        or _DECLARED_LAST.search(outline, ending)
        or _MARKED_LAST.search(outline, ending)
    )
    return int(match["option"][1:-1]) if match else None


def is_echo(reply: ParsedReply) -> bool:
    """Whether the reply is empty, or is a long piece of its prompt that singles out no option."""
    opening = _OPENING.match(reply.original)
    piece = reply.original[opening.end() if opening else 0 :].strip()
    if len({mention.option for mention in reply.mentions}) == 1:
        return False
    return not piece or (len(piece) >= _SHORTEST_ECHO and piece in reply.question.prompt)
