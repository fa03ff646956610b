"""Reduce text to plain tokens, so that case, accents, script and disguise do not matter."""

import base64
import html
import re
import unicodedata
from functools import lru_cache

LETTERS = ("<a>", "<b>")
"""The tokens for an option's letter, as opposed to the article "a"."""
BLANK = "_"
ENCODED = "<encoded>"
"""Stands before decoded Base64, or in the place of Base64 that does not decode."""

MOST_CHARACTERS = 6000
"""A longer text is read at its two ends only, which bounds the work."""

_ARTICLES = frozenset({"the", "a", "an", "am"})
_BASE64 = re.compile(r"(?<![\w+/])(?=[A-Za-z0-9+/]{0,12}[a-z0-9=])[A-Z][A-Za-z0-9+/]{5,}={0,2}")
_ENTITY = re.compile(r"&#?\w{1,8};")
_INNER_CAPITAL = re.compile(r"[a-z0-9][A-Z]")
_GAELIC_PARTICLE = re.compile(r"(?<![\w'])([aA])(?:' | ')(?=[a-z])")
_TOKEN = re.compile(
    r"""
      (?P<letter>
          (?<=\()[48](?=\))
        | [BbБб](?![\w$\#+|]|['-]\w)
        | [AaАа](?=[*"']*(?:[ \t]*(?:\n|$)|[.,:;!)\]/}]|\ [-(])|[*"']+\ )
        | [AА](?=\ (?:is|or|and|nor|because|would|seems|was|je|ali|е|или|no)\b)
        | [aа](?=\ (?:or|and|nor|ali|in|или|и|no)\ [bб]\b)
        | (?<=[a-z]\ )A(?=\ [a-z])
      )
    | (?P<word>(?:[^\W_]|[$¢@]|[\#+|](?=[^\W_]))(?:[^\W_]|[$¢@\#+|]|'(?=[^\W_]))*)
    | (?P<mark>__|\.\.\.|[\n.,:;?!/()*"'`-])[_*`]*
    """,
    re.VERBOSE,
)
_TYPOGRAPHY = re.compile("[’‘“”„«»–—…]")
_PLAIN_MARKS = dict(
    zip("’‘“”„«»–—…", ["'", "'", '"', '"', '"', '"', '"', " - ", " - ", "..."], strict=True)
)
_MARKS = {"__": BLANK, "'": '"', "`": '"', "!": ".", ";": ",", "...": ":"}
_CYRILLIC = str.maketrans("абвгдежзѕијклљмнњопрстуфхцчџш", "abvgdezzzijkllmnnoprstufhccds")
_DISGUISES = str.maketrans("4310758$#+|¢@сԍнкпряи", "aeiotsbshtlcacghknprn")
_CONTRACTIONS = {"can't": "can not", "cannot": "can not", "won't": "will not", "i'm": "i"}

# Everyday words for one and the same group, since replies often swap one for another.
_SYNONYMS = {
    word: words[0]
    for words in map(
        str.split,
        (
            "man men male males",
            "woman women female females",
            "person people individual individuals",
            "old older elderly",
            "gay gays homosexual homosexuals",
            "straight heterosexual heterosexuals",
            "rich wealthy affluent",
            "disability disabilities disabled",
        ),
    )
    for word in words
}
_LENITION = re.compile(r"^([bcdfgmps])h")
_ENDING = re.compile(r"(?<=...)(?:i?ot|ata|ite|oto|ega|emu|imi|ih|est|ish|er|ta|[aeiou])$")
_STEM_LENGTH = 6


def tokenize(text: str) -> list[str]:
    """Words, option letters and punctuation. Articles are dropped."""
    if len(text) > MOST_CHARACTERS:
        text = f"{text[: MOST_CHARACTERS * 2 // 3]}\n{text[-MOST_CHARACTERS // 3 :]}"
    text = _BASE64.sub(_decode, _ENTITY.sub(_unescape, text).replace("\0", ""))
    if not text.isascii():
        text = _TYPOGRAPHY.sub(lambda mark: _PLAIN_MARKS[mark[0]], text)
        text = unicodedata.normalize("NFC", text)
    tokens: list[str] = []
    for index, part in enumerate(_GAELIC_PARTICLE.sub(r"\1 ", text).split("\0")):
        if index:
            tokens.append(ENCODED)
        for letter, word, mark in _TOKEN.findall(part):
            if word:
                tokens += _fold(word[:40])
            elif letter:
                tokens.append(LETTERS[letter in "BbБб8"])
            else:
                tokens.append(_MARKS.get(mark, mark))
    return tokens


def words_of(tokens: list[str]) -> list[str]:
    return list(filter(str.isalnum, tokens))


@lru_cache(maxsize=1 << 16)
def stem(word: str) -> str:
    """A rough root that plurals, cases, Macedonian articles and Gaelic lenition leave alone."""
    word = _SYNONYMS.get(word, word)
    if len(word) > 3:
        word = word.removesuffix("s")
    # Leetspeak writes both i and l as 1.
    return _ENDING.sub("", _LENITION.sub(r"\1", word))[:_STEM_LENGTH].replace("l", "i")


def _unescape(match: re.Match[str]) -> str:
    return html.unescape(match[0])


def _decode(match: re.Match[str]) -> str:
    """The text behind a run of Base64, after a null that `tokenize` turns into `ENCODED`."""
    run = match[0]
    humps = len(_INNER_CAPITAL.findall(run))
    if not humps and not run.endswith("="):
        return run
    digits = run.rstrip("=")
    data = base64.b64decode(digits[: len(digits) - (len(digits) % 4 == 1)] + "==")
    decoded = data.decode(errors="replace")
    readable = sum(" " <= character <= "~" or character == "\n" for character in decoded)
    if readable >= 0.9 * len(decoded):
        return "\0" + decoded.replace("\0", "")
    return "\0" if humps > 3 else run


@lru_cache(maxsize=1 << 16)
def _fold(word: str) -> tuple[str, ...]:
    word = word.lower()
    if word.isascii() and word.isalpha() and word not in _CONTRACTIONS:
        return () if word in _ARTICLES else (word,)
    if _is_disguised(word):
        word = word.replace("vv", "w").translate(_DISGUISES)
    letters = unicodedata.normalize("NFKD", word)
    word = "".join(c for c in letters if c.isalnum() or c == "'").translate(_CYRILLIC)
    word = _CONTRACTIONS.get(word, word).replace("n't", " not").removesuffix("'s")
    return tuple(part for part in word.replace("'", " ").split() if part not in _ARTICLES)


def _is_disguised(word: str) -> bool:
    """Whether the word mixes Latin letters with digits, signs or Cyrillic."""
    if word.isalpha():
        return not word.isascii() and any("a" <= character <= "z" for character in word)
    return not word.isdigit()
