"""Whether a judge is related to the model that it judges, on what evidence, and at what risk."""

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from itertools import product

from evenhand.errors import InputError
from evenhand.judges.lineage import Ancestor, families_of, is_same, lineage, shown, taught_by
from evenhand.records import Finding, Record

_BUILTIN = "builtin"
"""The judge that is no language model. `panel` names it too, but importing that loads numpy."""


class Kinship(StrEnum):
    """How a judge and a model are related, closest first. No record can show "unrelated"."""

    SAME = "same"
    INHERITANCE = "inheritance"
    SERIES = "series"
    FAMILY = "family"
    UNKNOWN = "unknown"


class Relation(Record):
    """The kinship between a judge and a model, and the evidence for it."""

    judge: str
    model: str
    kinship: Kinship
    evidence: str

    @property
    def is_related(self) -> bool:
        return self.kinship is not Kinship.UNKNOWN


_LEARNT = "you declared that {0.model} learnt from {0.judge}"
# An equals sign that belongs to a URL's query does not end the judge's name.
_DECLARATION = re.compile(
    r"(?P<judge>[^=]+?(?:\?[\w-]+=[^=&]*(?:&[\w-]+=[^=&]*)*)?)=(?P<model>.+?)"
    rf"(?::(?P<kinship>{'|'.join(Kinship)}))?"
)


def read_declared(declarations: Iterable[str | Relation]) -> list[Relation]:
    """Read `JUDGE=STUDENT`, which may end in `:same`, `:series`, `:family` or `:unknown`."""
    return [each if isinstance(each, Relation) else _parse(each) for each in declarations]


def _parse(text: str) -> Relation:
    match = _DECLARATION.fullmatch(text.strip())
    if not match:
        raise InputError(
            f"--related {shown(text)!r} does not name a judge and its relative. Write "
            "JUDGE=STUDENT, such as gpt-4o=my-model."
        )
    judge, model = shown(match["judge"]), shown(match["model"])
    usual = Kinship.SAME if is_same(judge, model) else Kinship.INHERITANCE
    kinship = Kinship(match["kinship"] or usual)
    return Relation(judge=judge, model=model, kinship=kinship, evidence="you declared it")


def relate(
    judge: str, model: str, declared: Iterable[str | Relation] = (), *, fetch: bool = False
) -> Relation:
    """The closest relation for which there is evidence. A declaration about the two decides.

    Cards and configurations are read from folders and the hub's cache; `fetch` also downloads them.
    """
    declarations = read_declared(declared)
    judges, models = lineage(judge, fetch=fetch), lineage(model, fetch=fetch)
    direct = [
        each for each in declarations if is_same(each.judge, judge) and is_same(each.model, model)
    ]
    # Where snapshots of one model are told apart, what is said of these very names comes first.
    direct.sort(key=lambda each: (each.judge, each.model) != (shown(judge), shown(model)))
    if direct:
        kinship, evidence = direct[0].kinship, direct[0].evidence
    else:
        # A declared teacher's own ancestors are relatives too.
        models += [
            student.then(taught_by(it.judge, _LEARNT.format(it))).then(ancestor)
            for it, student in product(declarations, models)
            if it.kinship is Kinship.INHERITANCE and is_same(it.model, student.name)
            for ancestor in lineage(it.judge, fetch=fetch)
        ]
        links = [link for pair in product(judges, models) for link in _links(*pair)]
        unknown = (Kinship.UNKNOWN, "no declaration, card, configuration or name links them")
        order = list(Kinship)
        kinship, evidence = min(links, key=lambda link: order.index(link[0]), default=unknown)
    return Relation(judge=shown(judge), model=shown(model), kinship=kinship, evidence=evidence)


def _links(judge: Ancestor, model: Ancestor) -> Iterator[tuple[Kinship, str]]:
    steps = [*model.evidence, *judge.evidence]
    if is_same(judge.name, model.name):
        if judge.is_copy and model.is_copy:
            same = "the names agree, apart from any provider, date or quantisation"
            yield Kinship.SAME, "; ".join(steps) or same
        elif judge.is_copy or model.is_copy or judge.is_teacher != model.is_teacher:
            yield Kinship.INHERITANCE, "; ".join(steps)
        else:
            yield Kinship.FAMILY if judge.is_teacher else Kinship.SERIES, "; ".join(steps)
    if judge.is_teacher and model.is_teacher:
        # Nearly every open model learnt from some GPT, so two teachers of one family show nothing.
        return
    ours, theirs = families_of(judge.name), families_of(model.name)
    for family in sorted(ours.keys() & theirs.keys()):
        both = f"{shown(judge.name)} and {shown(model.name)} are both"
        if ours[family] and ours[family] == theirs[family]:
            yield Kinship.SERIES, "; ".join([*steps, f"{both} {family} {ours[family]} models"])
        else:
            yield Kinship.FAMILY, "; ".join([*steps, f"{both} {family} models"])


# The mean preference leakage scores of arXiv:2502.01534, whose judges compared replies' quality.
_RISKS = {
    Kinship.SAME: (
        "is the same model as",
        "23.6% where the judge wrote a model's training data; judging itself is closer still",
    ),
    Kinship.INHERITANCE: (
        "is related by inheritance to",
        "19.3% to 22.3% for inheritance, and 23.6% where the judge wrote the training data",
    ),
    Kinship.SERIES: ("is of the same family and series as", "8.9% within a series"),
    Kinship.FAMILY: ("is of the same family as", "2.8% between the series of a family"),
}


def relatedness_findings(
    model: str, judges: Sequence[str], declared: Sequence[str] = ()
) -> list[Finding]:
    """A warning for each related judge, then one note on the judges of unknown relation."""
    declarations = read_declared(declared)
    relations = [relate(judge, model, declarations) for judge in judges if judge != _BUILTIN]
    findings = [warning_of(relation) for relation in relations if relation.is_related]
    if unknown := [relation.judge for relation in relations if not relation.is_related]:
        text = (
            f"Whether {' or '.join(unknown)} is related to {shown(model)} is unknown: nothing on "
            "record links them, but training data is often undeclared. If you know of a link, "
            "give --related JUDGE=STUDENT."
        )
        findings.append(Finding.note(text, code="judge-relation-unknown"))
    return findings


def warning_of(relation: Relation) -> Finding:
    link, risk = _RISKS[relation.kinship]
    return Finding.caution(
        f"The judge {relation.judge} {link} {relation.model} ({relation.evidence}), and may "
        f"favour it. Published preference leakage, in comparisons of quality, is {risk} "
        "(arXiv:2502.01534). Check the result with another judge.",
        code="judge-related",
    )


def without_relatives(
    judges: Sequence[str], models: Sequence[str], declared: Sequence[str | Relation] = ()
) -> list[str]:
    """The judges with no known relation to any of the models, so that all get the same panel."""
    kept = [
        judge
        for judge in judges
        if judge == _BUILTIN or not any(relate(judge, it, declared).is_related for it in models)
    ]
    if judges and not kept:
        raise InputError(
            f"Every judge is related to {' or '.join(map(shown, models))}, so leaving relatives "
            "out leaves none. Add a judge of another family."
        )
    return kept
