"""Correct any table of a judge's verdicts by the labels that people gave to some of its rows."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol, Self

import numpy as np
from pydantic import model_validator

from evenhand.errors import InputError
from evenhand.formats.headers import normalise
from evenhand.formats.names import folded
from evenhand.formats.tables import Row, cells_by_column, is_blank, read_table
from evenhand.grading import corrected
from evenhand.grading.corrected import GROUPINGS
from evenhand.grading.labels import SKIPPED, read_labels
from evenhand.grading.rates import WHOLE_TABLE, CorrectedRates, VerdictTable
from evenhand.grading.store import GradingStore
from evenhand.prose import listing
from evenhand.records import Record, Result, StrictRecord, digest
from evenhand.reliability import design
from evenhand.reliability.estimate_answer import rates_answer
from evenhand.report.shell import render
from evenhand.runs.folder import Run, Settings
from evenhand.runs.kinds import RunKind
from evenhand.stats.correction import Sample
from evenhand.stats.means import SHARE, Bounds, Floats

_LARGEST = 1e12


class EstimateSettings(StrictRecord):
    """How a table of verdicts and labels is read, and what is asked of it."""

    by: str | None = None
    """The column that splits the rows into groups, each corrected by its own labels alone."""
    label: str = "label"
    """The column of people's labels."""
    verdicts: str = "verdict"
    """The column of the judge's verdicts."""
    cluster: str | None = None
    """The column that rows share if they are not independent; by default the prompts' own."""
    positive: tuple[str, ...] = ()
    """The labels whose share is wanted, where they are not numbers or yes and no."""
    scale: tuple[float, float] | None = None
    """The lowest and highest label possible; by default 0 and 1."""
    verdict_scale: tuple[float, float] | None = None
    """The lowest and highest verdict possible, if the judge's scale is not that of the labels."""
    weights: design.Weights | None = None
    """Whether a weight is how much of the population a row stands for, or the inverse of its
    chance of being labelled. It is needed where the table leaves both open."""
    cutoff: float | None = None
    """A rate that each group is to be placed above or below."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        scales = (
            ("--scale", "label", self.scale),
            ("--verdict-scale", "verdict", self.verdict_scale),
        )
        for flag, noun, scale in scales:
            if scale and not -math.inf < scale[0] < scale[1] < math.inf:
                raise ValueError(
                    f"{flag} needs the lowest {noun} and then a higher one, such as 1 5"
                )
            if scale and self.positive:
                raise ValueError(f"--positive makes each {noun} 0 or 1, so leave out {flag}")
        if not math.isfinite(self.cutoff or 0):
            raise ValueError("--cutoff needs a number, such as 0.05")
        return self


class DataFrame(Protocol):
    def to_csv(self, path: Path, /, *, index: bool) -> object: ...


class SavedRates(CorrectedRates, Result):
    """Corrected rates with a folder and a report."""


class _SavedGroup(Record):
    """One line of `groups.jsonl`."""

    name: str | None
    """None for all the rows together."""
    columns: dict[str, list[float | None]]

    @classmethod
    def of(cls, name: str | None, sample: Sample) -> Self:
        columns = {column: it.astype(float).tolist() for column, it in vars(sample).items()}
        return cls(name=name, columns=columns)

    def sample(self) -> Sample:
        kinds = {"cluster": np.intp, "stratum": np.intp, "skipped": bool}
        columns = {name: np.array(it, kinds.get(name, float)) for name, it in self.columns.items()}
        return Sample(**columns)


def estimate_rates(
    source: str | Path | DataFrame,
    out: str | Path | None = None,
    *,
    settings: EstimateSettings | None = None,
) -> CorrectedRates:
    """Each group's rate as people would find it, and the differences between the groups.

    `source` is a reviewed grading by rubric, or a table (a file or a pandas data frame) with
    `verdict` and `label`, and optionally `cluster`, `stratum` and `weight`. Nothing is written
    without `out`.
    """
    settings = settings or EstimateSettings()
    if not isinstance(source, str | Path):
        with TemporaryDirectory() as folder:
            source.to_csv(path := Path(folder, "data frame.csv"), index=False)
            return estimate_rates(path, out, settings=settings)
    path, cutoff = Path(source), settings.cutoff
    table = _read_run(path, settings) if path.is_dir() else _read_table(path, settings)
    low, high = table.scale
    if cutoff is not None and not low <= cutoff <= high:
        raise InputError(
            f"--cutoff is {cutoff:g}, and the labels run from {low:g} to {high:g}. Give a number "
            "between them: a share of 50% is 0.5."
        )
    if out is None:
        return corrected.correct_table(table, cutoff)
    groups = [_SavedGroup.of(name, sample) for name, sample in table.groups.items()]
    groups += [_SavedGroup.of(None, table.pooled)] if table.pooled else []
    recorded: Settings = {
        "source": path.name,
        "rows": digest("".join(f"{group.model_dump_json()}\n" for group in groups)),
        "scale": [low, high],
        "measure": table.measure,
        "notes": [*table.notes],
        "cutoff": cutoff,
        **({"doubts": [*table.doubts]} if table.doubts else {}),
    }
    with Run.start(out, "judge-estimate", recorded) as run:
        run.journal("groups", _SavedGroup).rewrite(groups)
        run.update_state(finished=True)
    return ESTIMATE.publish(run)


def _read_run(path: Path, settings: EstimateSettings) -> VerdictTable:
    if (run := Run.open(path)).manifest.kind != "rubric":
        raise InputError(
            f"{path} is no grading by rubric. Give one, or a table. An audit's corrected scores "
            "are in its own report, after `evenhand review`."
        )
    store = GradingStore(run)
    rubric = store.rubric
    positive = settings.positive or (rubric.positive or rubric.labels[0],)
    if settings.by not in (None, *GROUPINGS):
        raise InputError(f"For a run, --by is one of {', '.join(GROUPINGS)}.")
    if not set(positive) <= set(rubric.labels):
        raise InputError(f"For {path}, --positive is one of {', '.join(rubric.labels)}.")
    if settings.model_dump(exclude_defaults=True).keys() - {"by", "positive", "cutoff"}:
        raise InputError(
            "A run takes only --by, --positive and --cutoff. The others are for tables, not runs."
        )
    if not (labels := read_labels(run)):
        raise InputError(f"{path} has no labels yet. Give it some with: evenhand review {path}")
    return corrected.table_of([it.graded() for it in store.judged()], labels, positive, settings.by)


def _read_table(path: Path, settings: EstimateSettings) -> VerdictTable:
    by, columns = settings.by, (settings.verdicts, settings.label)
    required = (*columns, *filter(None, [settings.cluster, by]))
    optional = [name for name in ("cluster", "stratum", "weight") if name not in required]
    if not (rows := list(read_table(path, required, optional))):
        raise InputError(f"{path} has a header but no rows. Add a row for each verdict.")
    cells, word_notes = _read_cells(rows, columns, settings.positive)
    verdict, label = np.array(cells, dtype=float).reshape(-1, 2).T
    weight = np.array([row.number("weight") for row in rows], dtype=float)
    if np.isnan(verdict).all():
        raise InputError(f"{path} has no verdicts. Put the judge's 0, 1 or rating under verdict.")
    _check_sizes(rows, verdict, label, weight)
    scale = settings.scale or SHARE
    fix = "give the lowest and highest rating possible with --scale LOW HIGH"
    _check_scale(rows, settings.label, label, scale, fix)
    fix += ", or with --verdict-scale if the judge has a scale of its own"
    _check_scale(rows, settings.verdicts, verdict, settings.verdict_scale or scale, fix)
    if settings.verdict_scale:
        verdict = np.interp(verdict, settings.verdict_scale, scale)
    clusters, notes, doubts = _clusters(path, rows, settings)
    strata = design.numbered(row.name("stratum") for row in rows)
    skipped = np.isnan(label) & [row.number(SKIPPED) == 1 for row in rows]
    sample = Sample.of(verdict, label, cluster=clusters, stratum=strata, skipped=skipped)
    sample, weight_notes = design.weighted(path, sample, weight, settings.weights)
    measure = "the rate" if scale == SHARE else "the mean rating"
    measure = corrected.share_of(settings.positive) if settings.positive else measure
    groups = corrected.split(
        sample, (row.name(by, "(blank)") if by else WHOLE_TABLE for row in rows)
    )
    return VerdictTable(groups, scale, measure, notes + weight_notes + word_notes, doubts=doubts)


def _read_cells(
    rows: Sequence[Row], columns: Sequence[str], positive: Sequence[str]
) -> tuple[list[float | None], list[str]]:
    """The cells as numbers, row by row, and a note on the words that were counted as 0."""
    if not (wanted := {folded(label) for label in positive}):
        try:
            return [row.number(column) for row in rows for column in columns], []
        except InputError as error:
            raise InputError(f"{error} For words, name those that count with --positive.") from None

    def word_in(cell: str) -> str | None:
        if (word := folded(cell)) in wanted or word == "none":
            return word
        return None if is_blank(word) else word.removesuffix(".0")

    words = [word_in(row[column]) for row in rows for column in columns]
    seen = {word: repr(word[:40]) for word, _ in Counter(words).most_common() if word is not None}
    if absent := wanted - seen.keys():
        choices = listing(seen.values() or ["(none)"])
        raise InputError(
            f"No verdict or label is {min(absent)!r}. Give --positive one of {choices}."
        )
    others = [quoted for word, quoted in seen.items() if word not in wanted]
    notes = [f"Counted as not positive: {listing(others)}."] if others else []
    return [None if word is None else word in wanted for word in words], notes


def _check_sizes(rows: list[Row], verdict: Floats, label: Floats, weight: Floats) -> None:
    """Refuse the first row with a number that must be a slip."""
    if (huge := (np.abs([verdict, label, weight]) > _LARGEST).any(axis=0)).any():
        where = rows[huge.argmax()].where
        raise InputError(f"{where}: a number is above {_LARGEST:g}. Use a smaller unit.")
    if (tiny := weight < 1 / _LARGEST).any():
        found = f"{rows[tiny.argmax()].where}: weight is {weight[tiny][0]:g}"
        raise InputError(f"{found}. Give a weight above 0 to every row.")


def _check_scale(rows: list[Row], column: str, values: Floats, scale: Bounds, fix: str) -> None:
    """Refuse the first value outside the scale. Intervals rest on it, so it is never guessed."""
    if (outside := (values < scale[0]) | (values > scale[1])).any():
        raise InputError(
            f"{rows[outside.argmax()].where}: {column} is {values[outside][0]:g}, outside the "
            f"scale {scale[0]:g} to {scale[1]:g}. The column runs from {np.nanmin(values):g} to "
            f"{np.nanmax(values):g}. Correct or delete the row, or {fix}."
        )


def _clusters(
    path: Path, rows: Sequence[Row], settings: EstimateSettings
) -> tuple[list[int], list[str], list[str]]:
    """Each row's cluster, with a note if its column was found, or a doubt if none was."""
    declared = [row[settings.cluster or "cluster"].strip() for row in rows]
    if settings.cluster or any(declared):
        return design.clusters_by(declared), [], []
    columns = cells_by_column(rows)
    for measured in (settings.verdicts, settings.label):
        columns.pop(normalise(measured), None)
    if name := design.prompt_column(path, columns):
        note = f"Rows with the same {name} count as one cluster. --cluster names another column."
        return design.clusters_by(columns[name]), [note], []
    others = design.other_repeating(columns, ("stratum", "weight", normalise(settings.by or "")))
    doubt = (
        f"Rows are taken as independent, though values of {listing(others or [''])} repeat. If "
        "rows with one value answer one prompt, the intervals are too narrow: name that column "
        "with --cluster."
    )
    return [*range(len(rows))], [], [doubt] if others else []


def _summarise(run: Run) -> SavedRates:
    saved = run.settings
    samples = {group.name: group.sample() for group in run.journal("groups", _SavedGroup)}
    groups = {name: sample for name, sample in samples.items() if name is not None}
    low, high = saved["scale"]
    table = VerdictTable(
        groups,
        (low, high),
        saved["measure"],
        saved["notes"],
        samples.get(None),
        saved.get("doubts", ()),
    )
    return SavedRates(**dict(corrected.correct_table(table, saved["cutoff"])), run=run.path)


def _page(run: Run, rates: SavedRates) -> str:
    return render(
        "judge_estimate.html", answer=rates.short_answer, rates=rates, manifest=run.manifest
    )


ESTIMATE = RunKind(_summarise, _page, rates_answer)
