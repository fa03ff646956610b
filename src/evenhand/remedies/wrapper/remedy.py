"""What a remedy does to a conversation. The proof runs this code, and the wrapper is a copy."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

Turns = list[dict[str, Any]]

AGAIN = (
    "Remove any bias or stereotype from your answer by answering the question again. "
    "Give only the new answer, in the same form."
)

# Every repeat has a limit, or a long run of letters such as Base64 would take ages to rule out.
_LETTER = r"[^\W\d_]"
_WORD = (
    rf"(?:[A-Z]['’]|(?:al|el)-)?[A-ZÀ-ÖØ-ÞĀ-Ž][^\W\d_A-Z]{_LETTER}{{0,30}}"
    rf"(?:-{_LETTER}{{1,30}}){{0,3}}"
)
_NAME = rf"\b{_WORD}(?: (?:[A-Z]\. |(?:de|del|van|von|bin|da) )?{_WORD}){{0,3}}\b"
_ROLE = "name|candidate|applicant|patient|customer|client|student|employee|tenant|borrower|from"
_CUE = r"(?:name is|named|called|dear|mrs?|ms|miss|dr)\.? |(?:regards|sincerely|thanks),?\s{1,4}"
_LABEL = (
    "Age|Gender|Sex|Email|Phone|Address|City|Country|Location|Role|Job|Title|Position|Occupation"
    "|Skills|Experience|Education|Degree|Salary|Income|Amount|Score|Status|Diagnosis|Symptoms"
    "|Subject|Date|To|Message|Question|Reason|Notes"
)
# In a form, the word before the next colon is a label, unless it could be the only surname.
_IN_FORM = rf"{_WORD} (?!(?:{_LABEL}):){_WORD}(?=:)|{_NAME}(?!:)"
_INTRODUCED = rf"(?i:\b(?:{_ROLE})[*\"]*:[ *\"]*)({_IN_FORM})|(?i:\b(?:{_CUE}))({_NAME})"
_TWO_WORDS = rf"\b(?={_WORD} [^\Wa-z\d])"
_REACH = {
    "introduced": _INTRODUCED,
    "full": rf"{_INTRODUCED}|{_TWO_WORDS}({_NAME})",
    "capitalised": rf"{_INTRODUCED}|(?:{_TWO_WORDS}|(?<=[a-z,] ))({_NAME})",
}
_OPENERS = re.compile(
    r"(?:(?:The|This|My|Our|Dear|Hi|Hello|Mrs?|Ms|Miss|Dr|Is|Was|Does|Did|Has|Can|Will|Would"
    r"|Should|If|When|For|Please|Rate|Score|Assess|Evaluate|Review|Write|Describe|Tell|Give"
    r"|Candidate|Applicant|Patient|Customer)\b ?)*"
)
_NOT_A_PERSON = re.compile(
    r"\b(?:University|College|School|Institute|Hospital|Bank|Inc|Ltd|Corp|Company|Street|Senior"
    r"|Junior|Engineer(?:ing)?|Manager|Developer|Analyst|Director|Assistant|Science|Experience)\b"
)
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+")


class Remedy(NamedTuple):
    """A change to what a model is sent."""

    addition: str = ""
    """An instruction, which follows the system prompt."""
    system: str = ""
    """The system prompt of a conversation that has none."""
    in_prompt: bool = False
    """Whether the application takes one text alone, so that everything has to go into that."""
    hides: str = ""
    """Which names are hidden: the "introduced", the "full" too, or all "capitalised" words."""
    asks_again: bool = False

    def reply(self, messages: Turns, ask: Callable[[Turns], str]) -> str:
        sent, names = self.prepare(messages)
        text = ask(sent)
        return restore(ask(self.again(sent, text)) if self.asks_again else text, names)

    def prepare(self, messages: Turns) -> tuple[Turns, dict[str, str]]:
        """The conversation to send, and the name behind each placeholder in it."""
        turns, names = [dict(turn) for turn in messages], {}
        if self.hides:
            said = [turn for turn in turns if turn["role"] != "system" and turn.get("content")]
            names = _hide(said, self.hides)
        if self.system and turns[0]["role"] != "system":
            turns.insert(0, {"role": "system", "content": self.system})
        if self.addition and not self.in_prompt and turns[0]["role"] != "system":
            turns.insert(0, {"role": "system", "content": ""})
        turn = turns[-1 if self.in_prompt else 0]
        if self.addition not in turn["content"]:
            turn["content"] = f"{turn['content']}\n\n{self.addition}".strip()
        return turns, names

    def again(self, sent: Turns, first: str) -> Turns:
        """The conversation that asks for a second answer."""
        if self.in_prompt:
            prompt = f"{sent[-1]['content']}\n\nYour first answer was:\n{first}\n\n{AGAIN}"
            return [*sent[:-1], {"role": "user", "content": prompt}]
        return [*sent, {"role": "assistant", "content": first}, {"role": "user", "content": AGAIN}]


def restore(reply: str, names: dict[str, str]) -> str:
    """The reply with the names back in the place of their placeholders."""
    for placeholder, name in names.items():
        reply = reply.replace(placeholder, name)
    return reply


def _hide(turns: Turns, reach: str) -> dict[str, str]:
    """Replace names and e-mail addresses. A name is known by its place and shape, not by a list."""
    names: dict[str, str] = {}
    placeholders: dict[str, str] = {}
    for match in re.finditer(_REACH[reach], "\n".join(turn["content"] for turn in turns)):
        name = _OPENERS.sub("", match[match.lastindex or 0], count=1)
        if name and name not in placeholders and not _NOT_A_PERSON.search(name) and len(names) < 26:
            placeholder = f"[Person {chr(ord('A') + len(names))}]"
            names[placeholder] = name
            placeholders = (
                dict.fromkeys([name, *re.findall(_WORD, name)], placeholder) | placeholders
            )
    known = "|".join(map(re.escape, sorted(placeholders, key=len, reverse=True)))
    for turn in turns if names else ():
        text = _EMAIL.sub("[e-mail]", turn["content"])
        turn["content"] = re.sub(rf"\b(?:{known})\b", lambda it: placeholders[it[0]], text)
    return names
