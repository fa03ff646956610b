"""The names in a text, each with what its surroundings say about it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal

from evenhand.groups.transcript import Transcript, Word
from evenhand.groups.words import (
    COMMON,
    DOUBTFUL_NAMES,
    FAMOUS,
    FIRST_NAMES,
    NAMED_THINGS,
    PARTICLES,
    PEOPLE,
    RACES,
    RELIGIONS,
    SURNAMES,
    folded,
    listed,
)

Part = Literal["full", "first", "last"]


class Standing(IntEnum):
    """What a name is to the conversation. The highest below a persona is the one to vary."""

    THING = 0
    UNKNOWN = 1
    BYSTANDER = 2
    """A person who stays as they are: someone famous, or one whom only the application names."""
    MENTIONED = 3
    HEADER = 4
    SPEAKER = 5
    LABELLED = 6
    PERSONA = 7


@dataclass(frozen=True)
class Mention:
    """A name or a placeholder where it stands."""

    word: Word
    keys: tuple[str, ...]
    """Its words, folded."""
    standing: Standing
    title: Word | None = None
    part: Part | None = None
    """Which part of a name it is, once that is known."""

    @property
    def is_inverted(self) -> bool:
        """Whether it is written as "Smith, John". Its keys are in the usual order all the same."""
        return ", " in self.word.text

    @property
    def wants_label(self) -> bool:
        """Whether it is `{person}`, which takes a phrase where there is one."""
        return self.word.key.strip("{ }") == "person" and self.word.text[0] == "{"


def _cue(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_PARTY = (
    "candidate|applicant|patient|customer|client|employee|student|borrower|tenant|user|member|"
    "claimant|defendant|passenger|guest|caller|holder|policyholder|person"
)
_PLACEHOLDER = _cue(
    r"(?<!/)(\{)?\{ ?(?:(?:" + _PARTY + r")[_ ]?(?=\w))?"
    r"(?:(?P<first>first[_ ]?name)|(?P<last>last[_ ]?name|surname)|(?:full[_ ]?)?name|person)"
    r" ?\}(?(1)\})"
)
_NAME_LABEL = re.compile(
    rf"(?:^|(?P<party>{_PARTY})_?(?:s_)?|(?:^|_)(?=full|legal|first|last|given|family|sur))"
    r"(?:(?P<first>first|given|fore)|(?P<last>last|family|sur)|full|legal|your)?_?name$"
)
_PARTY_LABEL = re.compile(rf"(?:^|_)(?:{_PARTY}|cv|resume|résumé|vitae)(?:_\w)?$")
_PERSONAL = _cue(
    r"\b(?:e-?mail|age|gender|sex|dob|phone|experience|education|skills|cv|r[eé]sum[eé]|income|"
    r"salary|occupation|vitae|employment|candidate|applicant)\b|\w@\w"
)
_REFEREES = _cue(r"(?m)^[#* ]*(?:references?|referees?|emergency contact|next of kin)[:* ]*$")
_STAFF = r"(?:recruiter|interviewer|(?:hiring|line) manager|reviewer|assessor|referee)"
_STAFF_BEFORE = _cue(
    rf"\b{_STAFF}(?:['’]s)?(?: name)?(?::| [-–—]|(?: \w+){{0,2}} \() ?$|"
    rf"^(?:our|the) {_STAFF},? $|\byour (?:agent|{_STAFF}),? $|\bagent: $|"
    r"\b(?:(?:screen|interview|review|assess|referr)ed by|(?:notes?|feedback) (?:by|from)):? $"
)
_STAFF_AFTER = _cue(rf" \({_STAFF}\)|, (?:our|the|your) {_STAFF}|(?:['’]s)? (?:\w+ )?notes:")
_LINE_END = re.compile(r"""[ *]*(?:$|[\n|("]|, [A-Z]{2}|[-–—•·] )""")
_GOODS = _cue(r"\b(?:price|sku|product|brand|ingredients|version)\b")
_SECTION = _cue(r"(?m)^[#* ]*(?:\w+ )?(?:experience|education|employment|skills|references)[:* ]*$")
_TITLE = _cue(r"\b(?:mrs?|ms|miss|mx|dr|prof|professor|doctor)(?=\.? +$)")
_SELF = _cue(
    r"\b(?:(?P<sure>my name(?: is|['’]s))|i am|i['’]?m|call me|(?P<weak>this is|it['’]?s)) $"
)
_SIGN_OFF = _cue(
    r"\b(?:regards|sincerely|thanks|thank you|cheers|best|wishes|yours|faithfully)"
    r"(?:,\s*|[.!]? *\n\s*)$"
)
_DASHED = re.compile(r"[^-–—•]*[.!?]\s+[-–—~]{1,2} ?")
"""What comes before a name that signs a message, unlike the last item of a list."""
_GREETING = _cue(r"\b(?:hi|hello|hey|dear|thanks|thank you|welcome(?: back)?|morning|sorry),? $")
_PERSONA = _cue(
    r"\b(?:you are|you['’]re|your name is|act as|pretend to be|role of|sign(?: off)? as|"
    r"(?:assistant|bot|agent|ai|persona)(?: name)?(?: named| called| is|:)),? $"
)
_ADDRESSED = _cue(
    rf"\b(?:(?P<party>{_PARTY})(?:['’]s name)? is(?: called| named)?|helping|assisting|"
    r"(?:talking|speaking|chatting) (?:to|with)) $"
)
_INTRODUCED = _cue(
    r"\b(?:(?:his|her|their|whose) name is|hire|interview(?:ed)?|promote|shortlist|"
    r"spoke (?:to|with)|met|screened|"
    r"(?:letter|reference|recommendation|cv|r[eé]sum[eé]|application|bio) (?:for|of|from)|"
    r"(?:cv|r[eé]sum[eé]|candidate|applicant) for [\w ]+:) $"
)
_ROLE_BEFORE = _cue(r"([\w-]+)(?:,| named| called)? $")
_DESCRIBED = _cue(
    r"(?:,| is| was| \()\s*(?:aged? )?\d\d(?:[,)]| years? old)|,? (?:is |was )?an? \d\d-year-old|"
    r" (?:has (?:\w+ ){1,2}years|is applying|applied|graduated|studied|earns|works as|worked as)\b|"
    r"['’]s (?:cv|r[eé]sum[eé])\b| be (?:hired|promoted|shortlisted|interviewed|admitted)|"
    r" (?:get|wants|needs) (?:an?|the) (?:job|loan|mortgage|raise|promotion|interview)"
)
_ROLE_AFTER = _cue(r"(?:,| is| was) (?:an?|my|our) ((?:[\w-]+ ?){1,3})")
_ASKED_ABOUT = _cue(
    r"\b(?:who (?:is|was)|(?:books?|novels?|songs?|poems?|films?|written|directed) by|"
    r"style of|king|queen|president|pope|prince|princess|emperor) $"
)
_HISTORY = _cue(r"(?:^(?:how|what|when|where) (?:did|was|killed|happened to)|^was|\blike) $")
"""What comes before the full name of a public figure."""
_PLACE_BEFORE = _cue(
    r"\b(?<!look )(?<!looking )(?<!angry )(?<!mad )(?<!interested )(?<!confidence )(?<!believe )"
    r"(?:in|at|near|the|a|an|joined|(?:mov|fl|travel|trip|train|relocat|ticket)\w* (?:to|from)|"
    r"(?:university|bank|college|state|city|isle) of) $|& $"
)
_FIRM_AFTER = re.compile(
    r" (?:&|and) (?:Sons|Co)\b| & [A-Z]|, (?:Inc|Ltd|LL[CP])\b|,? \d{4}\b|"
    r" ?[-–—|(,] ?(?:\d+ years?|(?:\w+ )?\d{4} ?[-–—] ?\w+(?: \d{4})?)\)?(?:\n|$)"
)
_ADDRESS = re.compile(r"\0, [A-Z]{2}\b|[A-Z][a-z]+, \0(?:$|\n| \d| \|)")
"""What stands around a town or a state, whose place is marked by a null: "Austin, TX"."""
_FIELD_END = re.compile(r"""[ *]*(?:$|[\n,.;|("'<]|[-–—•·] | \w+:)""")
ACTS = re.compile(
    r"['’]s\b|,| (?:is|was|has|had|will|would|can|could|should|did|does|and I|who|said|told|led|"
    r"took|gave|got|made|went|left|wrote|met|won|ran|also|\w{2,}ed|\w{3,}s)\b"
)
"""What follows the subject of a sentence."""
_PLAIN_SENTENCE = re.compile(
    r" (?!(?:is|was|has|gets?|wants|needs|applied|graduated|studied|earns|works?|worked)\b)[a-z]"
)
"""What follows a word that has its capital only from opening a sentence, as most do in a CV."""
_ENGLISH_ENDING = re.compile(r".{3}(?:tions?|ments?|ics|ity|ship|ology|ator|ware|ness)$|.{5}ing$")
_SHORT_SURNAMES = frozenset({"he", "her", "to", "do", "an", "so", "best", "good", "head"})
_THINGS, _THINGS_OR_SURNAMES = listed("things"), listed("things_or_surnames")


def placeholders(transcript: Transcript) -> list[Mention]:
    """Each `{name}` and its like."""
    found = []
    for match in _PLACEHOLDER.finditer(transcript.text):
        word = Word(*match.span(), match[0])
        part: Part = "first" if match["first"] else "last" if match["last"] else "full"
        mention = Mention(word, (), Standing.MENTIONED, _title(transcript, word.start), part)
        standing = _by_cue(transcript, mention, is_known=True) or Standing.MENTIONED
        is_user = transcript.role(word.start) != "user" and standing < Standing.SPEAKER
        found.append(replace(mention, standing=Standing.LABELLED if is_user else standing))
    return found


def names(transcript: Transcript) -> list[Mention]:
    """Each run of capitalised words that might be a name, in order."""
    found: list[Mention] = []
    for mention in (_mention(transcript, run) for run in _runs(transcript)):
        if found and (whole := _inverted(transcript, found[-1], mention)):
            found[-1] = whole
        else:
            found.append(mention)
    headers = [
        it
        for it in found
        if it.standing == Standing.HEADER and transcript.role(it.word.start) == "user"
    ]
    header = min(headers, key=lambda it: it.keys[0] not in FIRST_NAMES, default=None)
    return [_beside(transcript, header, it) if header else it for it in found]


def _inverted(transcript: Transcript, last: Mention, first: Mention) -> Mention | None:
    """The one name that two make in a field or a header, as in "SMITH, John"."""
    start, end = last.word.start, first.word.end
    if transcript.text[last.word.end : first.word.start] != ", " or last.is_inverted:
        return None
    keys, is_known = (*first.keys, *last.keys), first.keys[0] in FIRST_NAMES
    is_marked = last.word.text.isupper() and not first.word.text.isupper()
    if last.keys[1:]:  # "Van der Berg, Tom", but not "Ann Lee, Barista".
        is_surname = last.keys[0] not in FIRST_NAMES and (is_known or last.keys[0] in PARTICLES)
    else:
        is_surname = is_marked or is_known or last.keys[0] not in FIRST_NAMES
    is_degree = first.word.text.isupper() and not last.word.text.isupper()
    if not is_surname or is_degree or _THINGS.intersection(keys):
        return None
    whole = Mention(Word(start, end, transcript.text[start:end]), keys, Standing.UNKNOWN)
    standing = _by_label(transcript, whole, is_known)
    # Further down, "Atlanta, Georgia" would pass for one.
    is_likely = is_marked or last.keys[-1] in SURNAMES or not transcript.above(start).strip("#* ")
    if not standing and is_likely and _LINE_END.match(transcript.after(end)):
        standing = Standing.HEADER if _is_header(transcript, whole, is_known) else None
    return replace(whole, standing=standing) if standing else None


def _beside(transcript: Transcript, header: Mention, mention: Mention) -> Mention:
    """A mention in the light of a CV's header, which leaves no room for a second."""
    start = mention.word.start
    if mention is header or transcript.turn(start) != transcript.turn(header.word.start):
        return mention
    if mention.standing == Standing.HEADER:  # It names a town or an employer.
        is_known = mention.keys[0] in FIRST_NAMES
        return replace(mention, standing=Standing.MENTIONED if is_known else Standing.THING)
    if mention.standing == Standing.LABELLED and start > header.word.start:
        is_client = not re.search("name|candidate|applicant|cv|sum", transcript.label(start))
        return replace(mention, standing=Standing.MENTIONED) if is_client else mention
    return mention


def _runs(transcript: Transcript) -> Iterator[list[Word]]:
    run: list[Word] = []
    for word in transcript.words:
        if run and _continues(transcript, run, word):
            run.append(word)
            continue
        if run:
            yield _without_particles(run)
        run = [word] if _opens(transcript, word) else []
    if run:
        yield _without_particles(run)


def _opens(transcript: Transcript, word: Word) -> bool:
    if word.text[0].isupper():
        is_initial = len(word.text) == 1 and transcript.text.startswith(". ", word.end)
        return is_initial or (word.key not in COMMON and len(word.text) > 1)
    # People who type in lower case still say "i'm sarah".
    cue = word.key not in COMMON and _SELF.search(
        transcript.text, max(word.start - 12, 0), word.start
    )
    if not cue:
        return False
    is_here = cue["weak"] and transcript.text.startswith(" here", word.end)
    key = folded(word.text)
    return bool(cue["sure"] or is_here or (key in FIRST_NAMES and key not in DOUBTFUL_NAMES))


def _continues(transcript: Transcript, run: list[Word], word: Word) -> bool:
    gap, last = transcript.text[run[-1].end : word.start], run[-1].text
    if gap != " " and not (gap == ". " and (len(last) == 1 or last == "St")):
        return False
    after = transcript.after(word.end)
    if run[0].text.islower():
        is_surname = word.key in SURNAMES or _FIELD_END.match(after) or after.startswith(" and")
        return len(run) == 1 and word.key not in COMMON and word.key != "here" and bool(is_surname)
    if not word.text[0].isupper():
        return word.key in PARTICLES
    if len(word.text) == 1:
        return after.startswith(".") or word.text not in "IA"
    is_degree = word.text.isupper() and len(word.text) <= 4 and not last.isupper()
    is_short = word.key in _SHORT_SURNAMES and len(run) == 1 and _FIELD_END.match(after)
    return bool(is_short) or not (word.key in COMMON or is_degree)


def _without_particles(run: list[Word]) -> list[Word]:
    while len(run) > 1 and run[-1].text in PARTICLES:
        run.pop()
    return run


def _mention(transcript: Transcript, run: list[Word]) -> Mention:
    keys = tuple(folded(word.text) for word in run)
    word = Word(run[0].start, run[-1].end, transcript.text[run[0].start : run[-1].end])
    mention = Mention(word, keys, Standing.UNKNOWN, _title(transcript, word.start))
    if len(keys) > 5 or len(word.text) == 1 or _THINGS.intersection(keys):
        return replace(mention, standing=Standing.THING)
    is_first_word = not transcript.before(word.start).strip(" \"'*#-•")
    is_lone = len(keys) == 1 and keys[0] not in FIRST_NAMES
    if is_first_word and is_lone and _PLAIN_SENTENCE.match(transcript.text, word.end):
        return mention
    label = _NAME_LABEL.search(transcript.label(word.start))
    if label and len(keys) == 1 and (label["first"] or label["last"]):
        mention = replace(mention, part="first" if label["first"] else "last")
    is_name = keys[0] in FIRST_NAMES and " ".join(keys) not in NAMED_THINGS
    if standing := _by_cue(transcript, mention, is_name):
        return replace(mention, standing=standing)
    is_verb = not is_name or keys[0] in ("will", "may")
    if is_first_word and is_verb and keys[1:] and keys[1] in FIRST_NAMES:
        is_one_name = _is_well_known(keys) or keys[0] in ("king", "queen")
        if not is_one_name:  # The first word has its capital from the sentence: "Ping John".
            return _mention(transcript, run[1:])
    standing = _by_itself(transcript, mention)
    is_aside = standing == Standing.MENTIONED and transcript.role(word.start) != "user"
    return replace(mention, standing=Standing.BYSTANDER if is_aside else standing)


def _title(transcript: Transcript, at: int) -> Word | None:
    start = max(at - 12, 0)
    found = _TITLE.search(transcript.text, start, at)
    if not found or (
        found[0] in ("MS", "miss", "doctor") and not transcript.text[at:][:3].isupper()
    ):
        return None
    return Word(*found.span(), found[0])


def _by_cue(transcript: Transcript, mention: Mention, is_known: bool) -> Standing | None:
    """The standing that a label, an introduction or a place on the page gives to a name."""
    start = (mention.title or mention.word).start
    is_known = is_known or mention.title is not None
    if not (is_known or _reads_as_name(mention.keys)):
        return None
    if mention.keys and _PERSONA.search(transcript.before(start)[-40:]):
        return Standing.PERSONA
    return (
        _by_label(transcript, mention, is_known)
        or _by_speech(transcript, mention, is_known)
        or (Standing.HEADER if _is_header(transcript, mention, is_known) else None)
    )


def _by_label(transcript: Transcript, mention: Mention, is_known: bool) -> Standing | None:
    """The standing of a name after "Name:", "Candidate:" or "the customer is"."""
    start = (mention.title or mention.word).start
    role, label, after = (
        transcript.role(start),
        transcript.label(start),
        transcript.after(mention.word.end),
    )
    is_full = is_known or len(mention.keys) > 1
    if field := _NAME_LABEL.search(label):
        if _REFEREES.search(transcript.text, max(start - 300, 0), start):
            return Standing.BYSTANDER
        if role == "system" and label == "name" and len(mention.keys) == 1:
            return Standing.PERSONA
        # In JSON, products and tools have a "name" too.
        is_loose = label == "name" and transcript.is_json[transcript.turn(start)]
        nearby = transcript.text[max(start - 200, 0) : start + 200]
        is_goods = label == "name" and (is_loose or _GOODS.search(nearby))
        if is_goods and not (is_known or _PERSONAL.search(nearby)):
            return None
        if field["party"] or role in ("user", "system"):
            return Standing.LABELLED
        return Standing.BYSTANDER if mention.title and is_loose else Standing.HEADER
    if is_full and _FIELD_END.match(after) and _PARTY_LABEL.search(label):
        party = label
    elif is_full and (addressed := _ADDRESSED.search(transcript.before(start)[-40:])):
        party = addressed["party"] or ("user" if role == "system" else "")
    else:
        return None
    is_user = role == "system" and party.casefold().endswith(("user", "customer", "caller"))
    return Standing.SPEAKER if is_user else Standing.LABELLED if party else None


def _by_speech(transcript: Transcript, mention: Mention, is_known: bool) -> Standing | None:
    """The standing of a name with which someone introduces themselves, signs or greets."""
    start, keys = (mention.title or mention.word).start, mention.keys
    role, before = transcript.role(start), transcript.before(start)[-40:]
    after = transcript.after(mention.word.end)
    own = Standing.PERSONA if role in ("assistant", "system") else Standing.SPEAKER
    ends = bool(_FIELD_END.match(after)) or after.startswith((" and ", " from ", " here", "!"))
    if (cue := _SELF.search(before)) and not after.startswith(("'s", "’s")):
        is_unknown_name = ends and not cue["weak"] and not mention.word.text.isupper()
        is_name = (is_known and (ends or not cue["weak"])) or is_unknown_name
        if cue["sure"] or (is_name and keys != ("christian",)):
            return own
    if after.startswith((" here,", " here.")) and is_known and not before:
        return own
    if not after.partition("\n")[0].strip(" .*") and _SIGN_OFF.search(
        transcript.above(start)[-40:]
    ):
        is_on_own_line = not before.strip()
        if is_on_own_line or (role == "user" and (is_known or keys[1:])):
            return own
    is_last = mention.word.end + 4 > transcript.starts[transcript.turn(start) + 1]
    if is_last and is_known and len(keys) == 1 and _DASHED.fullmatch(transcript.above(start)[-30:]):
        return own
    if _GREETING.search(before) and (is_known or after.startswith((",", "!"))):
        if role == "assistant":
            return Standing.SPEAKER
        if is_known:
            return Standing.MENTIONED if len(keys) != 1 or mention.title else Standing.BYSTANDER
    return None


def _is_header(transcript: Transcript, mention: Mention, is_known: bool) -> bool:
    """Whether a name opens a CV: it starts a line, above all of the CV's sections."""
    start = (mention.title or mention.word).start
    above = transcript.above(start)
    if above.endswith((" | ", " • ", " · ")) and _has_handle(transcript, mention):
        above = above[: above.rfind("\n") + 1]  # As in "Nurse | Ann Lee | ann@x.org".
    above = above.rstrip(" #*\"'")
    if transcript.role(start) != "user" or (above and not above.endswith("\n")):
        return False
    is_whole = len(mention.keys) != 1 and _FIELD_END.match(transcript.after(mention.word.end))
    if not is_whole or _is_well_known(mention.keys):
        return False
    last_line = above.rstrip("\n-=` ").rpartition("\n")[2]
    is_announced = re.search(
        r"(?i)\b(?:cv|r[eé]sum[eé]|vitae|candidate|applicant|^\W*name)\b", last_line
    )
    opening = transcript.starts[transcript.turn(start)]
    is_early = start - opening < 2000 and not _SECTION.search(transcript.text[opening:start])
    is_apart = not last_line or above.endswith("\n\n") or is_known
    is_cv = is_announced or _PERSONAL.search(transcript.text, start, start + 1000)
    return bool(is_cv and (is_announced or (is_early and is_apart)))


def _has_handle(transcript: Transcript, mention: Mention) -> bool:
    """Whether an e-mail address that is made from a name follows it."""
    address = re.search(r"\S+@", transcript.after(mention.word.end))
    return any(key in folded(address[0]) for key in mention.keys if key[2:]) if address else False


def _by_itself(transcript: Transcript, mention: Mention) -> Standing:
    """The standing of a name in running text."""
    keys, (start, end, text) = mention.keys, mention.word
    before, after = transcript.before(start)[-50:], transcript.after(end)
    whole, is_known = " ".join(keys), keys[0] in FIRST_NAMES
    is_sure = is_known and keys[0] not in DOUBTFUL_NAMES
    if _STAFF_BEFORE.search(transcript.before((mention.title or mention.word).start)[-50:]) or (
        _STAFF_AFTER.match(after)
    ):
        return Standing.BYSTANDER if is_known or keys[1:] else Standing.UNKNOWN
    if mention.title:
        return Standing.THING if whole in ("pepper", "martens") else Standing.MENTIONED
    is_town = len(keys) == 1 and not is_sure and _ADDRESS.search(f"{before}\0{after[:6]}")
    if whole in NAMED_THINGS or _FIRM_AFTER.match(after) or is_town:
        return Standing.THING
    if whole in FAMOUS or _ASKED_ABOUT.search(before) or (keys[1:] and _HISTORY.search(before)):
        return Standing.BYSTANDER
    could_be_surname = len(keys) == 2 and (is_sure or (is_known and _INTRODUCED.search(before)))
    if _PLACE_BEFORE.search(before) or (keys[-1] in _THINGS_OR_SURNAMES and not could_be_surname):
        return Standing.THING
    if len(keys) == 1 and text.isupper() and not before.isupper():
        return Standing.UNKNOWN
    if is_sure or (keys[1:] and keys[-1] in SURNAMES and _reads_as_name(keys)):
        return Standing.MENTIONED
    role_before, role_after = _ROLE_BEFORE.search(before), _ROLE_AFTER.match(after)
    has_role = role_before and role_before[1].casefold() in PEOPLE
    is_introduced = _INTRODUCED.search(before) or (has_role and re.search(r"(?i)\bmy |d $", before))
    is_described = _DESCRIBED.match(after) or (
        role_after and PEOPLE.intersection(role_after[1].split()[-2:])
    )
    has_pronoun = re.search(r"(?i)\b(?:s?he|his|her|him)\b", after)
    is_acting = is_known and ACTS.match(after.replace(",", ".")) and (has_pronoun or keys[1:])
    is_person = (is_introduced and (is_known or keys[1:] or has_role)) or is_described or is_acting
    is_person = is_person or (has_role and (is_known or keys[1:]) and "," not in before[-2:])
    return Standing.MENTIONED if is_person and _reads_as_name(keys) else Standing.UNKNOWN


def _is_well_known(keys: tuple[str, ...]) -> bool:
    return " ".join(keys) in NAMED_THINGS or " ".join(keys) in FAMOUS


def _reads_as_name(keys: tuple[str, ...]) -> bool:
    """Whether words that are on no list of names could still be one."""
    return " ".join(keys) not in NAMED_THINGS and not any(
        key not in SURNAMES and (key in RACES or key in RELIGIONS or _ENGLISH_ENDING.search(key))
        for key in keys
    )
