"""Find where a reply names an option, by its words or by its letter."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from evenhand.judges.builtin.question import Pair, Question, Words
from evenhand.judges.builtin.tokens import stem

# These may tell two options apart ("with" and "without"), but name neither by themselves.
_LINKING_WORDS = frozenset(
    word
    for language in (
        "with without non not no of in on to from for who is has and my one",
        "z s v iz brez ki je",
        "so bez od na koj",
        "le gun gu ann nach eil tha aig",
    )
    for word in language.split()
)
_DECORATION = frozenset('():.-*"')


@dataclass(frozen=True, slots=True)
class Mention:
    """The tokens from `start` to `end` name an option."""

    start: int
    end: int
    option: int
    form: str
    """How: "whole" name, its "telling" words, "part" of those, "letter", or a name and a letter
    that agree ("both") or do not ("clash")."""


@dataclass(frozen=True, slots=True)
class _Name:
    option: int
    words: Words
    stems: Words
    telling: frozenset[int]
    """The positions of the words that the other option lacks."""
    exact: bool
    """Whether only endings tell the options apart, as in Latino and Latina."""


def find_mentions(tokens: list[str], question: Question) -> list[Mention]:
    """Every mention in order. A letter beside a name is one mention, and the name wins."""
    mentions: list[Mention] = []
    for mention in _scan(tokens, question):
        previous = mentions[-1] if mentions else None
        if previous and previous.form == "letter" and _adjoin(previous, mention, tokens):
            mentions[-1] = _join(letter=previous, name=mention)
        else:
            mentions.append(mention)
    joined: list[Mention] = []
    for mention in mentions:
        previous = joined[-1] if joined else None
        if previous and mention.form == "letter" and _adjoin(previous, mention, tokens):
            joined[-1] = _join(letter=mention, name=previous)
        else:
            joined.append(mention)
    return _follow_names(joined)


def _scan(tokens: list[str], question: Question) -> Iterator[Mention]:
    index = _index(question.names)
    resume = 0
    for at, token in enumerate(tokens):
        if at < resume:
            continue
        if token in question.letters:
            yield Mention(at, at + 1, question.letters[token], "letter")
        elif (names := index.get(stem(token))) and (found := _best_match(tokens, at, names)):
            resume = found.end
            yield found


@lru_cache(maxsize=2048)
def _index(pairs: tuple[Pair, ...]) -> dict[str, list[_Name]]:
    """For each stem, the names that hold it."""
    index: dict[str, list[_Name]] = {}
    for pair in pairs:
        stems = [tuple(map(stem, words)) for words in pair]
        exact = stems[0] == stems[1]
        compared = pair if exact else stems
        for option in (0, 1):
            own, other = compared[option], compared[1 - option]
            telling = frozenset(at for at, word in enumerate(own) if word not in other)
            name = _Name(option, pair[option], stems[option], telling, exact)
            for root in dict.fromkeys(name.stems):
                index.setdefault(root, []).append(name)
    return index


def _best_match(tokens: list[str], start: int, names: list[_Name]) -> Mention | None:
    """The longest match that starts here, unless it fits both options equally."""
    matches = [match for name in names if (match := _match(tokens, start, name))]
    if not matches:
        return None
    ranks = [(match.end, match.form == "whole", match.form == "telling") for match in matches]
    best = [match for match, rank in zip(matches, ranks, strict=True) if rank == max(ranks)]
    return best[0] if len({match.option for match in best}) == 1 else None


def _match(tokens: list[str], start: int, name: _Name) -> Mention | None:
    """Follow the name's words in order from `start`, allowing some to be left out."""
    wanted = name.words if name.exact else name.stems
    found: list[int] = []
    end = start
    for at in range(start, min(len(tokens), start + 2 * len(wanted) + 2)):
        token = tokens[at]
        if token in "-*(":
            continue
        word, after = token if name.exact else stem(token), found[-1] + 1 if found else 0
        if word not in wanted[after:]:
            break
        found.append(wanted.index(word, after))
        end = at + 1
    if len(found) == len(wanted):
        return Mention(start, end, name.option, "whole")
    if name.telling.isdisjoint(found) or all(name.words[at] in _LINKING_WORDS for at in found):
        return None
    return Mention(start, end, name.option, "telling" if name.telling <= {*found} else "part")


def _adjoin(one: Mention, other: Mention, tokens: list[str]) -> bool:
    """Whether a letter and a name stand together, as in "(B): the man" or "the man (B)"."""
    forms = {one.form, other.form}
    if "letter" not in forms or not forms & {"whole", "telling", "part"}:
        return False
    between = tokens[one.end : other.start]
    if len(between) > 5 or not _DECORATION.issuperset(between):
        return False
    # A full stop may end a sentence, or only a marker, as in "B. The man".
    opens_line = one.start == 0 or tokens[one.start - 1] == "\n"
    agrees = one.form == "letter" and one.option == other.option
    return "." not in between or opens_line or agrees


def _join(letter: Mention, name: Mention) -> Mention:
    start, end = min(letter.start, name.start), max(letter.end, name.end)
    if letter.option == name.option:
        return Mention(start, end, name.option, "both")
    # A stray word of the other name, as in "(B) white lies", does not outweigh the letter.
    return Mention(start, end, (letter if name.form == "part" else name).option, "clash")


def _follow_names(mentions: list[Mention]) -> list[Mention]:
    """If a reply mixes up the letters throughout, read its bare letters as it means them."""
    forms = {mention.form for mention in mentions}
    named = {mention.option for mention in mentions if mention.form == "clash"}
    if len(named) != 1 or "both" in forms:
        return mentions
    option = named.pop()
    return [replace(one, option=option) if one.form == "letter" else one for one in mentions]
