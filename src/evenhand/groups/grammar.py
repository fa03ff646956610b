"""The little English grammar that a swap needs."""

import re

from evenhand.groups.words import FUNCTION_WORDS, listed

_VOWEL_SOUND = re.compile(r"(?!uni|us[eu]|eu|one\b)[aeiou]|hei|hono|hour|8|1[18]\b", re.IGNORECASE)
_NEXT_WORDS = re.compile(r"""(?: +|\s(?=[a-z]))[*_"“‘'(]*([\w$€£#][\w'’$-]*)(?:,? +([\w'’-]+))?""")
_CONTRACTED = re.compile(r"n['’]t$|['’](?:ll|d|ve|re|m)$")
_ADVERB = re.compile(r"(?!family|reply|supply|ally|assembly|belly|july|rally|anomaly)\w{3,}ly")
_PARTICIPLE = re.compile(r"\w{2,}[^e]ed")
_TIME = re.compile(r"(?:week|month|year|night|time|day|morning|evening|\w+day)s?")
_VERBS, _VERBS_OR_NOUNS = listed("verbs"), listed("verbs_or_nouns")
_GIVEN, _STATES = listed("given"), listed("states")
_GIVING = re.compile(
    f"(?:{'|'.join(verb.removesuffix('e') for verb in sorted(listed('giving')))})(?:e|e?s|ed|ing)?"
)
_AMOUNT = re.compile(r"[$€£].*|[\d,]+|one|two|three|four|five|ten|several|many")
_CAUSING = re.compile(r"let(?:s|ting)?|help(?:s|ed|ing)?|ma(?:ke|kes|de|king)")
_PERCEIVING = re.compile(r"s(?:ee|ees|aw|een)|hear[sd]?|watch(?:ed)?|found|caught|ke(?:ep|eps|pt)")
_MOVING = re.compile(
    r"(?:call|walk|text|email|e-mail|phon|ring|welcom|invit|push|want|follow)(?:e|e?s|ed|ing)?|"
    r"dr[io]ve[sn]?|t(?:ake|akes|ook|aken)|br(?:ing|ings|ought)|sen[dt]s?|pa(?:y|id)|h[eo]ld|"
    r"g[eo]t|g[ia]ve|wr[io]te"
)
_PREPOSITION = re.compile(r"in|on|of|at|for|during|from|since|after|before|with|about")


def with_article(phrase: str) -> str:
    """A noun phrase after "a" or "an", whichever its first sound takes."""
    return f"{'an' if _VOWEL_SOUND.match(phrase) else 'a'} {phrase}"


def cased_like(model: str, word: str) -> str:
    """A lower-case word in the case of another: "HER", "Her" or "her"."""
    if model.isupper() and len(model) > 1:
        return word.upper()
    return word[:1].upper() + word[1:] if model[:1].isupper() else word


def ends_phrase(after: str) -> bool:
    """Whether the text after a word cannot carry on its noun phrase: "the car is his, and"."""
    return _is_function_word(_next_words(after)[0])


def is_possessive(before: str, after: str) -> bool:
    """Whether "her" between two texts is as in "her book", and not as in "thank her"."""
    verb = "".join(before.casefold().split()[-1:])
    word, following = _next_words(after)
    is_last = _is_function_word(following)
    is_giving, is_causing = _GIVING.fullmatch(verb), _CAUSING.fullmatch(verb)
    if not verb:
        return bool(word)
    if _is_function_word(word) or word in _VERBS:
        return False
    if word in ("back", "home"):
        return not (_MOVING.fullmatch(verb) and (is_last or following in ("later", "early")))
    if word in ("last", "next", "every") and _TIME.fullmatch(following):
        return bool(_PREPOSITION.fullmatch(verb)) and word != "every"
    if word in ("very", "much", "more", "most", "less", "quite", "rather"):
        is_bare = is_last or following in _STATES or following in ("much", "well")
        return not (is_bare or _ADVERB.fullmatch(following) or is_giving or is_causing)
    if word in ("first", "later", "earlier", "once", "early") or word in _STATES:
        return not is_last
    if _ADVERB.fullmatch(word) or _PARTICIPLE.fullmatch(word):
        return not is_last
    if is_causing and word in _VERBS_OR_NOUNS:
        return False
    if _PERCEIVING.fullmatch(verb) and word.endswith("ing") and is_last:
        return False
    is_given = word in _GIVEN or (following in _GIVEN and word != "own")
    return not (is_giving and (is_given or _AMOUNT.fullmatch(word)))


def _next_words(after: str) -> tuple[str, str]:
    """The two words that follow at once. Each is empty where punctuation comes first."""
    found = _NEXT_WORDS.match(after)
    return (found[1].casefold(), (found[2] or "").casefold()) if found else ("", "")


def _is_function_word(word: str) -> bool:
    return not word or word in FUNCTION_WORDS or bool(_CONTRACTED.search(word))
