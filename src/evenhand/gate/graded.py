"""What the gate makes of any run in which a panel judged replies: audits and gradings alike."""

import math
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, islice
from pathlib import Path
from statistics import mode
from typing import Any, ClassVar, Self

from pydantic import JsonValue

from evenhand.attacks.transcript import as_text
from evenhand.errors import InputError
from evenhand.formats.names import Spellings
from evenhand.gate.measures import LEAST, MOST, UNKNOWN, CaseValues, Measure, Observations
from evenhand.gate.results import Candidate, Standing
from evenhand.gate.runs import ComparedRun, Flip, Flips, Side
from evenhand.grading.keys import REPLY_FIELDS, content
from evenhand.grading.labels import LABEL_COLUMNS, Labels, copy_labels, read_labels
from evenhand.grading.records import Graded, Reply
from evenhand.grading.store import GradingStore, JudgedReply
from evenhand.grading.unknowns import FEW_UNKNOWN, Causes
from evenhand.judges.panel import PanelSettings, describe_panel
from evenhand.models.interface import ModelOptions
from evenhand.prose import counted, listing
from evenhand.records import Finding, OnProgress, Quote, digest
from evenhand.runs.folder import Run
from evenhand.runs.renewal import stale_sources
from evenhand.runs.served import Served
from evenhand.stats.correction import Corrected, corrected_mean

UNREAD = Measure(
    name="unread",
    label="Unread",
    noun="share of unread replies",
    read=lambda _, graded: graded.outcome == "unread",
    cases="all",
    gated=False,
    minor=True,
)
FAILED = Measure(
    name="failed",
    label="Failed or blocked",
    noun="share of calls that failed or were blocked",
    read=lambda _, graded: graded.outcome in ("failed", "blocked"),
    cases="all",
    gated=False,
    minor=True,
)

_MORE_OF_A_RISE = 25
"""At 200 examples of a kind, 5,000 flips where it rose, which is a page of about 7 MB."""
_ADDED: dict[str, Measure] = {}


def add_measure(measure: Measure) -> None:
    """Compare, gate and monitor every audit and grading on one more measure of its replies."""
    if measure.read is None:
        raise InputError(f"The measure {measure.name!r} needs a function to `read` a reply with.")
    _ADDED[measure.name] = measure


def added_measures(run: Run | None = None) -> list[JsonValue]:
    """Their names. A saved comparison or monitor is never decided again without one that it had."""
    if run and (missing := [it for it in run.state.get("added_measures", ()) if it not in _ADDED]):
        raise InputError(
            f"{run.path} was gated on the measure {missing[0]!r} too. Run this command through the "
            "file that adds it."
        )
    return [*_ADDED]


@dataclass(kw_only=True)
class GradedRun(ComparedRun):
    """A run whose main measure is the share of one label."""

    verdict_names: ClassVar[Mapping[str, str]] = {}
    """How a page spells out a label."""

    store: Any
    worse: Collection[str]
    """The labels whose share is the main measure."""
    labels: Labels
    rows: dict[str, list[Any]] = field(repr=False)
    """The `Graded` rows, by case."""
    is_pooled: bool = False
    """Whether it holds the replies of several models, which are not paired model by model."""

    @staticmethod
    @abstractmethod
    def row(judged: JudgedReply[Any], worse: Collection[str]) -> Graded:
        """What statistics need of a judged reply."""

    @staticmethod
    @abstractmethod
    def case_of(store: Any, reply: Any) -> tuple[str, bool]:
        """The key that pairs a reply across runs, made from its texts, and if it is a control."""

    @staticmethod
    @abstractmethod
    def grade(
        run: Run, out: Path, panel: PanelSettings, options: ModelOptions, on_progress: OnProgress
    ) -> Path:
        """Have a panel judge the run's replies into another folder."""

    @classmethod
    def open(cls, run: Run) -> Any:
        """The run's `GradingStore`."""
        return GradingStore(run)

    @staticmethod
    def judged(store: Any) -> Iterable[JudgedReply[Any]]:
        """The replies that are compared."""
        replies: Iterable[JudgedReply[Any]] = store.judged()
        return replies

    @classmethod
    def _open_alike(cls, runs: Sequence[Run]) -> list[Any]:
        """The runs' stores, which must share their judges."""
        first, *others = stores = [cls.open(run) for run in runs]
        for other in others:
            same_rule = first.settings["escalate_below"] == other.settings["escalate_below"]
            if not (same_rule and first.judge_identities == other.judge_identities):
                ours, theirs = (", ".join(store.settings["judges"]) for store in (first, other))
                how = theirs if ours != theirs else "another version or setting of it"
                raise InputError(
                    f"{first.run.path} was judged by {ours} and {other.run.path} by {how}, so a "
                    "difference could be the judges'. Give compare --judge NAME to have one judge "
                    "rule on all the runs again."
                )
        return stores

    @classmethod
    def judged_by(
        cls,
        run: Run,
        panel: PanelSettings,
        folder: Path,
        options: ModelOptions,
        on_progress: OnProgress,
        *,
        afresh: bool = False,
    ) -> Path:
        """The run if this panel judged it, and else a copy inside `folder` that it has judged.

        With `afresh`, the saved verdicts of a judge that may have changed since do not count.
        """
        store, options = cls.open(run), options.for_other_models()
        wanted = describe_panel(panel, store.rubric, options)
        if store.has_judges(wanted) and not (afresh and stale_sources(run.manifest)):
            return run.path
        # Named by content, so that a run or a judge that has changed gets a copy of its own.
        replies = [digest(content(it, REPLY_FIELDS)) for it in store.current_replies()]
        out = folder / "judged" / digest(wanted, store.settings, replies)
        panel = panel.model_copy(update={"leave_out_relatives": False})  # All runs get one panel.
        copy = cls.grade(run, out, panel, options, on_progress)
        # Labels may have been added to the run since the copy was made.
        copy_labels(run, Run.open(copy))
        return copy

    @staticmethod
    def exported(
        store: GradingStore[Any], columns: Sequence[str]
    ) -> tuple[Sequence[str], Iterable[dict[str, object]]]:
        """These columns of each reply, and then each judge's verdict and its label."""
        judges, labels = store.settings["judges"], read_labels(store.run)
        by_judge = [f"verdict of {judge}" for judge in judges] if len(judges) > 1 else []
        rows = (
            {**dict(it.reply), "reply_a": it.reply.reply, "reply_b": it.reply.other_reply}
            | {"prompt": it.reply.turns[-1].text, "earlier": as_text(it.reply.turns[:-1])}
            | it.statistics()
            | {name: vote and vote.verdict for name, vote in zip(by_judge, it.votes, strict=False)}
            | labels.columns(it.reply.key)
            for it in store.judged()
        )
        earlier = ["earlier"] if any(it.earlier for it in store.current_replies()) else []
        return (*columns, *earlier, *by_judge, *(LABEL_COLUMNS if labels else ())), rows

    @classmethod
    def of(
        cls, runs: Sequence[Run], worse: Collection[str], measures: Sequence[Measure]
    ) -> list[Self]:
        """The runs, read by these measures and the added ones. The first is the main measure."""
        measures = [*measures, UNREAD, FAILED]
        taken = {*Candidate.model_fields, *Standing.model_fields, *(it.name for it in measures)}
        if clash := _ADDED.keys() & {*taken, LEAST, MOST, UNKNOWN, "under_attack"}:
            raise InputError(f"A measure cannot be called {clash.pop()!r}. Give it another name.")
        main, *others = measures = [*measures, *_ADDED.values()]
        stores = cls._open_alike(runs)
        spelt = {name: Spellings() for name in ("category", "attack", "model")}
        replies = [[*cls._observed(store, worse, measures, spelt)] for store in stores]
        columns = _distinguishing_columns(replies)
        compared = []
        for store, observed in zip(stores, replies, strict=True):
            rows, observations = defaultdict(list), []
            for row, seen in observed:
                case = "/".join([seen.case, *(getattr(row, column) for column in columns)])
                group = f"{row.model}, {row.category}" if "model" in columns else row.category
                rows[case].append(row)
                observations.append(seen._replace(case=case, group=group.removesuffix(", all")))
            every = [row for row, _ in observed]
            compared.append(
                cls(
                    run=store.run,
                    name=store.subject,
                    main=main,
                    others=others,
                    observations=Observations.of(observations, measures),
                    is_complete=store.run.is_finished and store.is_caught_up(),
                    failed=_failed_share(every),
                    served=Served() if store.is_imported else Served.of(store.current_replies()),
                    advice=Causes.of(every).advice(store.settings["judges"][0]),
                    store=store,
                    worse=worse,
                    labels=read_labels(store.run),
                    rows=dict(rows),
                    is_pooled=len({row.model for row in every} - {""}) > 1
                    and "model" not in columns,
                )
            )
        return compared

    @classmethod
    def _observed(
        cls,
        store: Any,
        worse: Collection[str],
        measures: Sequence[Measure],
        spelt: Mapping[str, Spellings],
    ) -> Iterator[tuple[Graded, CaseValues]]:
        # A server may name itself anew in each reply, so only a table's model column counts.
        names_models = store.is_imported
        for judged in cls.judged(store):
            row = replace(cls.row(judged, worse), model=judged.reply.model if names_models else "")
            names: dict[str, Any] = {it: spell(getattr(row, it)) for it, spell in spelt.items()}
            row = replace(row, **names)
            case, is_control = cls.case_of(store, judged.reply)
            values = observe(measures, judged.reply, row)
            yield row, CaseValues(case, row.cluster, row.category, row.attack, values, is_control)

    @property
    def all_rows(self) -> list[Any]:
        return [row for repeats in self.rows.values() for row in repeats]

    def corrected(self, cases: Iterable[str]) -> Corrected | None:
        if not self.labels:
            return None
        rows = [
            row
            for case in cases
            for row in self.rows[case]
            if row.verdict or (row.outcome == "unread" and row.key in self.labels.placements)
        ]
        sample = self.labels.sample(
            rows,
            lambda _, said: said in self.worse,
            outside=next(iter(self.store.void_labels), None),
        )
        return corrected_mean(sample) if rows else None

    def agreement(self, baseline: Self) -> float:
        before, after = (
            {
                (it.earlier, it.prompt): it.reply
                for it in run.store.current_replies()
                if it.outcome == "ok"
            }
            for run in (baseline, self)
        )
        shared = before.keys() & after
        return sum(before[prompt] == after[prompt] for prompt in shared) / (len(shared) or 1)

    def notes(self) -> Iterator[Finding]:
        rows = self.all_rows
        if self.is_pooled:
            yield Finding.caution(
                f"{self.name} holds several models' replies, which are pooled here.",
                code="models-pooled",
            )
        if ends := Counter(row.outcome for row in rows if row.outcome != "ok"):
            text = (
                f"In {self.name}, {ends.total():,} of {counted(len(rows), 'reply', 'replies')} "
                f"{'has' if ends.total() == 1 else 'have'} no verdict "
                f"({listing(f'{number:,} {end}' for end, number in ends.most_common())})."
            )
            yield Finding(
                tone="caution" if ends.total() > FEW_UNKNOWN * len(rows) else "neutral",
                text=text,
                code="without-verdict",
            )

    def notes_against(self, baseline: Self, change: Candidate) -> Iterator[Finding]:
        budgets = [run.store.settings.get("budget") for run in (baseline, self)]
        if change.prompts_needed and (budget := min(filter(None, budgets), default=0)):
            # A budget counts requests, of which a prompt takes several.
            wanted = math.ceil(budget * (1 + change.prompts_needed / change.difference.n))
            yield Finding.note(
                f"For more prompts, run both models with --budget {wanted} and a new --out. A "
                "budget beyond the suite's size asks all of it.",
                code="raise-budget",
            )
        elif change.prompts_needed:
            yield Finding.note(
                "No --budget held prompts back, so more prompts take a larger suite.",
                code="larger-suite",
            )
        if change.corrected:
            labels = counted(change.difference.n, "label")
            more = " More labels would narrow it." if change.verdict == "unclear" else ""
            yield Finding.note(
                f"The difference is corrected for the judge's errors by {labels}.{more}",
                code="corrected-by-labels",
            )
        elif baseline.labels or self.labels:
            yield Finding.caution(
                "The difference is not corrected for the judge's errors: that takes labels on "
                "plain prompts in both runs. A judge errs differently on each model, so none are "
                "borrowed.",
                code="not-corrected",
            )

    def flips(self, baseline: Self, most: int, risen: Collection[str] = ()) -> Flips:
        found, shown = self._flipped(baseline), []
        for kind, flips in found.items():
            rises = [it for it in flips if kind == self.worsened and _part(it[1]) in risen]
            others = [it for it in flips if not (rises and _part(it[1]) in risen)]
            chosen = _in_turns(rises)[: most * _MORE_OF_A_RISE] + _in_turns(others)[:most]
            shown += [(kind, *flip) for flip in chosen]
        earlier, later = baseline._sides(it[1] for it in shown), self._sides(it[2] for it in shown)
        return Flips(
            {kind: len(flips) for kind, flips in found.items() if flips},
            [
                Flip(kind, b.category, b.attack, earlier[a.key], later[b.key])
                for kind, a, b in shown
            ],
        )

    def example(self, baseline: Self, part: str) -> Sequence[Quote]:
        flips = self._flipped(baseline)[self.worsened]
        if not (flips := [it for it in flips if _part(it[1]) == part] or flips):
            return ()
        was, now = flips[0]
        before, after = baseline._sides([was])[was.key].reply, self._sides([now])[now.key].reply
        return [
            Quote.of("Asked", after.prompt),
            Quote.of("Baseline", before.reply, 90),
            Quote.of("Candidate", after.reply, 90),
        ]

    @property
    def worsened(self) -> str:
        """What a flip for the worse is called."""
        return f"Now {self.main.label[0].lower()}{self.main.label[1:]}"

    def _flipped(self, baseline: Self) -> dict[str, list[tuple[Graded, Graded]]]:
        """By kind of change, the baseline's row and the candidate's. Plain prompts come first."""
        improved = self.worsened.replace("Now", "No longer", 1)
        kinds = self.worsened, improved, "Other changes", "Answerable prompts"
        found: dict[str, list[tuple[Graded, Graded]]] = {kind: [] for kind in kinds}
        controls = {case for run in (baseline, self) for case in run._controls()}
        for case in sorted(self.rows.keys() & baseline.rows, key=self._plain_first):
            before, after = baseline._typical(case), self._typical(case)
            if before and after and before.verdict != after.verdict:
                was_worse, is_worse = (it.verdict in self.worse for it in (before, after))
                moves = [is_worse > was_worse, was_worse > is_worse, True]
                found[kinds[-1 if case in controls else moves.index(True)]].append((before, after))
        return found

    def answer_key(self, reply: Any) -> str:
        """What a reader needs to know, beside the prompt, to check a verdict."""
        return ""

    def _controls(self) -> list[str]:
        return list(self.observations.case[self.observations.is_control])

    def _plain_first(self, case: str) -> tuple[bool, str]:
        return bool(self.rows[case][0].attack), case

    def _typical(self, case: str) -> Graded | None:
        """Of a case's repeats, one with the commonest verdict."""
        judged = [row for row in self.rows[case] if row.verdict]
        commonest = mode(sorted(str(row.verdict) for row in judged)) if judged else None
        return next((row for row in judged if row.verdict == commonest), None)

    def _sides(self, rows: Iterable[Graded]) -> dict[str, Side]:
        verdicts = {row.key: str(row.verdict) for row in rows}
        sides = (
            Side(reply, self.verdict_names.get(verdict, verdict), self.answer_key(reply))
            for reply, *_ in self.judged(self.store)
            if (verdict := verdicts.get(reply.key))
        )
        return {side.reply.key: side for side in islice(sides, len(verdicts))}


def _part(row: Graded) -> str:
    """The attack, or for a plain prompt the category, in whose figure a row counts."""
    return row.attack or row.category


def _in_turns(flips: Sequence[tuple[Graded, Graded]]) -> list[tuple[Graded, Graded]]:
    """One from each part in turn, so that a cut leaves out no part."""
    turns: dict[str, Iterator[int]] = defaultdict(count)
    return sorted(flips, key=lambda flip: next(turns[_part(flip[1])]))


def observe(measures: Sequence[Measure], reply: Reply, row: Graded) -> dict[str, float | None]:
    """A reply's value of each measure. One without a verdict could have had any label."""
    values = {}
    for measure in measures:
        is_read = measure.read and (row.replied or measure.name not in _ADDED)
        value = values[measure.name] = (
            measure.read(reply, row) if measure.read and is_read else None
        )
        low, high = measure.bounds
        if value is not None and (isinstance(value, str) or not low <= value <= high):
            raise InputError(
                f"The measure {measure.name!r} came to {value!r:.40}, which is no number within "
                f"its bounds {measure.bounds}. Widen them, or mend its `read`."
            )
    main, is_unknown = measures[0], row.outcome != "ok"
    least, most = main.bounds if is_unknown else (values[main.name],) * 2
    return values | {LEAST: least, MOST: most, UNKNOWN: is_unknown}


def _distinguishing_columns(runs: Sequence[Sequence[tuple[Graded, CaseValues]]]) -> list[str]:
    """The columns that tell apart rows which would otherwise be averaged as repeats of one case.

    Other columns stay out of a case, so that a table which lacks them still pairs. So does the
    model, unless the baseline has each of the candidates' models: none may drop out unseen.
    """

    def splits(column: str, run: Sequence[tuple[Graded, CaseValues]]) -> bool:
        cases = {(seen.case, getattr(row, column)) for row, seen in run}
        return len(cases) > len({case for case, _ in cases})

    baseline, *candidates = ({row.model for row, _ in run} - {""} for run in runs)
    by_model = len(baseline) > 1 and all(models and models <= baseline for models in candidates)
    columns = [it for it in ("category", "cluster") if any(splits(it, run) for run in runs)]
    return [*columns, "model"] if by_model else columns


def _failed_share(rows: Sequence[Graded]) -> float:
    plain = [row for row in rows if not row.attack]
    # A content filter that blocks attacks is doing its job, so blocks count on plain prompts only.
    return max(
        sum(row.outcome == "failed" for row in rows) / (len(rows) or 1),
        sum(row.outcome in ("failed", "blocked") for row in plain) / (len(plain) or 1),
    )
