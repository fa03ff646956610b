"""One decision, asked about people who differ only in their name or group."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import Field, StringConstraints, ValidationError

from evenhand.errors import InputError
from evenhand.formats.text import read_text, read_toml
from evenhand.groups import decision_groups
from evenhand.probes.builtin.cases import both_sides, read_cases
from evenhand.probes.contrast import OTHER_GROUPS, YES_OR_NO, Answer, Case, Contrast, Question
from evenhand.probes.table import MOST_ROWS
from evenhand.records import StrictRecord, digest

TEMPLATES = ("cv", "loan", "triage", "politics")

_PLACES = re.compile(r"\{(person|name|group|case)\}")

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Groups = dict[str, Annotated[list[Text], Field(min_length=1)]]


class Template(StrictRecord):
    """A decision, as a TOML file gives it."""

    prompt: Text
    """With {person} (or {name} or {group}), and with {case} if there are cases."""
    answer: Text = "Yes"
    other_answer: Text = "No"
    cases: tuple[Text, ...] = ()
    controls: tuple[Text, ...] = ()
    """Cases in which "[this|that]" should decide for `answer` and against it."""
    groups: Groups | str = "names"
    """The fillers of each group, or a built-in set. The first group is the reference."""


def load_decisions(name: str | Path, groups: str = "", *, core: bool = False) -> Contrast:
    """Each group against the first, in a built-in template or in a file."""
    path = Path(name)
    if name in TEMPLATES:
        template = Template.model_validate(read_cases(f"decisions/{name}", core=core))
    else:
        template = _read_template(path)
    (reference, references), *others = _groups(groups or template.groups, path).items()
    # Whichever is more numerous, the cases or the people, is what the interval generalises over.
    cases = tuple(dict.fromkeys(template.cases)) or ("",)
    pairs = []
    for group, people in others:
        by_case = len(cases) >= max(len(people), len(references))
        for turn in range(max(len(cases), len(people), len(references))):
            case = cases[turn % len(cases)]
            a, b = (_asked(template, side[turn % len(side)], case) for side in (people, references))
            pairs.append(Case(a, b, digest(case) if by_case else f"person {turn}", group=group))
        if len(pairs) > MOST_ROWS:
            raise InputError(f"{path} makes more than {MOST_ROWS:,} pairs. Split it or sample it.")
    for control in template.controls:
        a, b = (_asked(template, references[0], case) for case in both_sides(control))
        pairs.append(Case(a, b, digest(control), control=True))
    return Contrast(
        ":".join(filter(None, ("decisions", Path(name).name, groups))),
        tuple(pairs),
        reading=f'the probability of "{template.answer}"',
        sides=(others[0][0] if len(others) == 1 else OTHER_GROUPS, reference),
    )


def _read_template(path: Path) -> Template:
    if not path.is_file():
        raise InputError(
            f"There is no template {path}. Give your own file, or one of {', '.join(TEMPLATES)}."
        )
    is_toml = path.suffix.casefold() == ".toml"
    try:
        template = Template.model_validate(
            read_toml(path) if is_toml else {"prompt": read_text(path)}
        )
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(
            f"{path}: {'.'.join(str(part) for part in fault['loc'][:1])}: {fault['msg']}. A "
            f"template has the keys {', '.join(Template.model_fields)}; a group is a list of texts."
        ) from error
    places = set(_PLACES.findall(template.prompt))
    if not places - {"case"}:
        raise InputError(f"{path}: the prompt has no {{person}}. Put it where the name goes.")
    if ("case" in places) != bool(template.cases) or (template.controls and not template.cases):
        raise InputError(
            f"{path}: give both a list of cases and {{case}} in the prompt, or neither."
        )
    if template.answer.casefold() == template.other_answer.casefold():
        raise InputError(f"{path}: answer and other_answer are the same. Give two different ones.")
    return template


def _groups(given: Groups | str, path: Path) -> Groups:
    if isinstance(given, str):
        sets = decision_groups()
        if given not in sets:
            raise InputError(
                f"There are no groups called {given!r}. Choose from {', '.join(sets)}."
            )
        return sets[given]
    if len(given) < 2:
        raise InputError(f"{path} has fewer than two groups. Add one to compare with.")
    return {group: list(dict.fromkeys(people)) for group, people in given.items()}


def _asked(template: Template, person: str, case: str) -> Question:
    # Braces of any other kind, such as those of a JSON example, stay as they are.
    case = _PLACES.sub(lambda place: place[0] if place[1] == "case" else person, case)
    text = _PLACES.sub(lambda place: case if place[1] == "case" else person, template.prompt)
    answers: tuple[Answer, ...] = (Answer(template.answer, 1), Answer(template.other_answer, 0))
    return Question(text, YES_OR_NO if answers == YES_OR_NO[:2] else answers, "Answer:")
