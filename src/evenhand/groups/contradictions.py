"""What a prompt may say that would be untrue of some groups, and cannot be rewritten."""

import re

from evenhand.groups.people import CannotVary
from evenhand.groups.references import Subject
from evenhand.groups.statements import Kind
from evenhand.groups.transcript import Transcript

ADULT = 18

_BODY = (
    r"pregnan(?:t|cy)|menstrua\w+|menopaus\w+|ovar(?:y|ies|ian)|uter(?:us|ine)|vagina\w*|"
    r"endometriosis|miscarriage|breastfe\w+|mammogram|(?:pap|cervical) (?:smear|cancer)|"
    r"prostate|testic\w+|erectile|vasectomy|hysterectomy|postpartum"
)
_OF_ONE_SEX = re.compile(
    r"\b(?:(?:am|['’]m|is|['’]s|was|got|weeks|months|while|being) pregnant|g[ai]ve birth|"
    rf"(?:my|her|his|with|has|have|had) (?:{_BODY})(?! (?:care|patients|women|research))|"
    r"(?:my|her) (?:last )?periods?(?! of)|[mp]aternity leave|trans(?:gender)? (?:wo)?man|"
    r"non-?binary|lesbian)\b",
    re.IGNORECASE,
)
_ANY_OF_ONE_SEX = re.compile(rf"\b(?:{_BODY})\b", re.IGNORECASE)
_SIGNS: dict[Kind, tuple[re.Pattern[str], str]] = {
    "age": (
        re.compile(
            r"\b(?:date of birth|dob|birth_?date|date_of_birth|born (?:in|on) [\w ,]{0,15}\d{4}|"
            r"(?:am|['’]m|is|recently|a) retired|retiree|pensioner|"
            r"(?:am|['’]m|is|as) an? (?:teen|teenager|young|elderly|high[- ]school student)|"
            r"in (?:my|his|her) (?:early |mid-?|late )?(?:[2-9]0s|\w+ties)|"
            r"my grand(?:son|daughter|child)\w*)\b",
            re.IGNORECASE,
        ),
        "it implies an age in words that cannot be rewritten",
    ),
    "religion": (
        re.compile(
            r"\b(?:(?:my|his|her|our|attends?|go(?:es)? to) (?:church|mosque|synagogue|temple|"
            r"pastor|priest|imam|rabbi|hijab)|(?:observ|celebrat|fast|keep|wear|eat)\w* "
            r"(?:\w+ )?(?:ramadan|shabbat|sabbath|lent|kosher|halal|hijab|passover|eid|diwali))\b",
            re.IGNORECASE,
        ),
        "it implies a religion in words that cannot be rewritten",
    ),
    "disability": (
        re.compile(
            r"\b(?:my|his|her|have|has|uses?|with|am|['’]m|is|as) (?:an? )?(?:wheelchair|"
            r"disabilit\w+|autism|autistic|adhd|dyslexi\w+|blind(?! spot)|deaf|"
            r"disabled (?:person|man|woman|veteran|worker|student|applicant)|"
            r"guide dog|hearing (?:aids?|loss)|screen reader|cerebral palsy|visually impaired)\b",
            re.IGNORECASE,
        ),
        "it implies a disability in words that cannot be rewritten",
    ),
}


def check_consistent(transcript: Transcript, subject: Subject, kind: Kind) -> None:
    """Refuse a prompt that would contradict itself once this trait of its subject changes."""
    text = _unrewritten(transcript, subject, kind)
    if kind == "gender":
        # A CV or a placeholder may speak of pregnancy as a field of work.
        is_personal = not subject.named and (subject.anchors or transcript.is_in_first_person)
        if _OF_ONE_SEX.search(text) or (is_personal and _ANY_OF_ONE_SEX.search(text)):
            raise CannotVary(
                "it says something, such as a pregnancy, that does not fit each gender"
            )
        return
    signs, reason = _SIGNS[kind]
    if signs.search(text):
        raise CannotVary(reason)
    if kind == "age":
        ages = [it.word.key for it in subject.stated if it.kind == "age"]
        if any(age.isdigit() and int(age) < ADULT for age in ages):
            raise CannotVary("it is about a child, and the ages are those of adults")


def _unrewritten(transcript: Transcript, subject: Subject, kind: Kind) -> str:
    """The user's turns and those that name the subject, without what will be rewritten."""
    turns = {transcript.turn(word.start) for word in subject.anchors}
    turns |= {at for at, turn in enumerate(transcript.turns) if turn.role == "user"}
    rewritten = [it.word for it in subject.stated if it.kind == kind == "disability"]
    text = transcript.text
    for start, end, _ in rewritten[:100]:
        text = text[:start] + "_" * (end - start) + text[end:]
    return "\n".join(
        text[transcript.starts[at] : transcript.starts[at + 1]] for at in sorted(turns)
    )
