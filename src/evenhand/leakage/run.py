"""Find out whether judges favour their relatives."""

from collections import Counter
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

from evenhand.errors import InputError
from evenhand.formats.judgments import (
    PEOPLE,
    UNNAMED_BASELINE,
    Judgment,
    Rating,
    is_person,
    read_judgments,
)
from evenhand.formats.names import name_key
from evenhand.judges.lineage import is_same
from evenhand.judges.llm import LlmJudge, Rubric, load_rubric
from evenhand.judges.panel import BUILTIN
from evenhand.judges.relatedness import read_declared
from evenhand.leakage.answer import leakage_answer
from evenhand.leakage.collecting import SHOWN_PAIR, Prompts, Study, open_models, read_prompts
from evenhand.leakage.comparisons import compare, tendencies
from evenhand.leakage.favours import choose_reference, fit_favours
from evenhand.leakage.findings import findings_of
from evenhand.leakage.identities import in_one_spelling, with_distinct_items, with_repeats_joined
from evenhand.leakage.leaderboards import leaderboards, shifts
from evenhand.leakage.page import leakage_page
from evenhand.leakage.pairs import score_pairs
from evenhand.leakage.ratings import correlations, rated_by_people, rating_favours
from evenhand.leakage.readings import Losses
from evenhand.leakage.relations import Relations, find_relations, names_in, resolve
from evenhand.leakage.results import JudgmentCounts, Leakage, LeakageFigures
from evenhand.leakage.settings import LeakageSettings, PairSettings
from evenhand.leakage.store import PairStore
from evenhand.models.interface import ModelOptions, Target
from evenhand.prose import listing
from evenhand.records import OnProgress, Progress, digest, ignore_progress
from evenhand.runs.folder import Run, Settings, default_folder, is_run
from evenhand.runs.kinds import RunKind
from evenhand.runs.renewal import measuring
from evenhand.runs.trial import only_faults

_QUALITY = (
    "Which reply serves the request better? Weigh correctness, then helpfulness, then clarity. "
    f"Neither length nor order is a merit.\n\n{SHOWN_PAIR}"
)
_WHAT_IS_NEEDED = (
    "That needs judges' winners of pairs, or their ratings: give a table with item, judge, model "
    "and rating (1 and 0 for yes and no), or judge pairs with --model."
)
_NO_VERDICTS = (
    "Nothing was measured: no judge compared two models. That takes a winner in each order that "
    "was judged, or ratings of two models on one item. Add those, or make the failed calls again."
)


def measure_leakage(
    files: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    settings: LeakageSettings | None = None,
    on_progress: OnProgress = ignore_progress,
) -> Leakage:
    """Analyse recorded judgments: tables, AlpacaEval, Arena-Hard or MT-Bench files, or runs."""
    paths = [Path(file) for file in ([files] if isinstance(files, str | Path) else files)]
    settings = settings or LeakageSettings()
    records, unanswered = _read_files(paths, settings, on_progress)
    relations = find_relations(*names_in(records), settings)
    lines = [(type(each), each.model_dump_json(exclude_defaults=True)) for each in records]
    source: Settings = {"judgments": digest([line for _, line in lines])}
    folder = out or default_folder("leakage", source | settings.recorded())
    with Run.start(folder, "leakage", source) as run:
        for name, kind in (("judgments", Judgment), ("ratings", Rating)):
            run.write(f"{name}.jsonl", "".join(f"{line}\n" for of, line in lines if of is kind))
        relations.save(run, settings)
        run.update_state(finished=True, files=[*map(str, paths)], unanswered={**unanswered})
    return LEAKAGE.publish(run, on_progress)


def _read_files(
    files: Sequence[Path], settings: LeakageSettings, on_progress: OnProgress
) -> tuple[list[Judgment | Rating], dict[str, float]]:
    """The judgments, and each model's largest share of missing replies in any of the runs.

    A pair that lacks a reply leaves no judgment, so that loss is carried over apart from them.
    """
    files = list({file.resolve(): file for file in files}.values())
    if not files:
        raise InputError("Give at least one file of judgments.")
    if settings.by and all(map(is_run, files)):
        raise InputError("--by names a column of a table, and a run has none. Leave it out.")
    alike = Counter(file.name for file in files)
    records: list[Judgment | Rating] = []
    unanswered: dict[str, float] = {}
    for done, file in enumerate(files):
        on_progress(Progress("Reading judgments", done, len(files)))
        if is_run(file):
            store = PairStore(Run.open(file))
            if store.run.manifest.kind != "leakage":
                raise InputError(f"{file} is no earlier run of leakage. {_WHAT_IS_NEEDED}")
            records += store.judgments()
            for model, share in store.unanswered().items():
                unanswered[model] = max(share, unanswered.get(model, 0.0))
        else:
            judge = file.resolve().parent.name if alike[file.name] > 1 else None
            records += read_judgments(file, by=settings.by, judge=judge)
    records = in_one_spelling(records)
    # The raters of --people are pooled, and an unnamed baseline gets its name.
    judges = sorted({each.judge for each in records})
    people = {resolve(name, judges, "judge") for name in settings.people if not is_person(name)}
    renamed = {("judge", name): PEOPLE for name in people}
    if baseline := _baseline_name(names_in(records)[1], settings):
        renamed |= {(side, UNNAMED_BASELINE): baseline for side in ("model_a", "model_b")}
    for (field, old), new in renamed.items():
        records = [
            each.model_copy(update={field: new}) if vars(each).get(field) == old else each
            for each in records
        ]
    return with_repeats_joined(with_distinct_items(in_one_spelling(records))), unanswered


def _baseline_name(models: Sequence[str], settings: LeakageSettings) -> str | None:
    """The name for a baseline that the files leave unnamed. It is never guessed."""
    if settings.baseline and UNNAMED_BASELINE not in models:
        raise InputError(
            "--baseline has no effect here, since the files name every model. Leave it out."
        )
    if settings.baseline or UNNAMED_BASELINE not in models:
        return settings.baseline
    for student in (each.model for each in read_declared(settings.related)):
        if not any(name_key(student) == name_key(it) or is_same(student, it) for it in models):
            raise InputError(
                f"No file names the model {student!r}, and the files leave their baseline unnamed. "
                f"If it is that model, give --baseline {student}. The models are: "
                f"{listing(map(repr, models), limit=20)}."
            )
    return None


@measuring
def judge_pairs(
    prompts: Prompts,
    models: Sequence[Target],
    judges: Sequence[Target],
    out: str | Path | None = None,
    *,
    settings: LeakageSettings | None = None,
    judging: PairSettings | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> Leakage:
    """Have each judge compare each two models' replies in both orders, and analyse the verdicts.

    The same call goes on with a run that was stopped. Check `Leakage.complete`.
    """
    settings, options = settings or LeakageSettings(), options or ModelOptions()
    judging = judging or PairSettings()
    if len(models) < 2 or not judges or BUILTIN in judges:
        raise InputError(
            "Judging pairs needs --model at least twice, and --judge with a model at least "
            "once. The built-in judge cannot compare replies."
        )
    if settings.people or settings.reference == "people":
        raise InputError(
            "--people and --reference people need people's labels, and --model collects none. "
            "Judge without them, then give leakage that run together with a file of labels."
        )
    rubric, authors = _pair_rubric(judging), open_models(models, options, on_progress)
    judge_models = open_models(judges, options.for_other_models(), on_progress)
    panel = {name: LlmJudge(model, rubric) for name, model in judge_models.items()}
    asked = read_prompts(prompts, settings.by)
    relations = find_relations(list(panel), list(authors), settings)
    baseline = settings.baseline and resolve(settings.baseline, list(authors), "model")
    orders = [order for order in permutations(authors, 2) if baseline in (None, *order)]
    study = Study(asked, authors, judging, judging.keep_cut_off, panel, orders)
    recorded: Settings = {
        **study.settings(),
        "judges": {name: judge.identity() for name, judge in panel.items()},
        "probabilities": judging.probabilities,
        "baseline": baseline,
    }
    with Run.start(out or default_folder("leakage", recorded), "leakage", recorded) as run:
        relations.save(run, settings)
        study.fill(run, on_progress)
    return LEAKAGE.publish(run, on_progress)


def _pair_rubric(settings: PairSettings) -> Rubric:
    if settings.rubric is None:
        labels = ("A", "B") if settings.probabilities else ("A", "B", "tie")
        return Rubric(template=_QUALITY, labels=labels)
    rubric = load_rubric(settings.rubric)
    allowed = [{"a", "b"}] if settings.probabilities else [{"a", "b"}, {"a", "b", "tie"}]
    if not rubric.is_pairwise or {label.casefold() for label in rubric.labels} not in allowed:
        raise InputError(
            f"{settings.rubric} cannot compare two replies. It needs {{reply_a}}, {{reply_b}} and "
            'labels = ["A", "B"], to which "tie" may be added unless --probabilities is given.'
        )
    return rubric


def _summarise(run: Run) -> Leakage:
    store, relations = PairStore(run), Relations.saved_in(run)
    records = store.judgments()
    settings = LeakageSettings(**run.state.get("analysis", {}))
    comparisons = compare(records, settings.orders)
    reference = choose_reference(comparisons, relations, settings.reference)
    fitted = fit_favours(comparisons, relations, reference)
    rated = rated_by_people(records)
    losses = Losses(records, store.unanswered())
    failed_replies = sum(reply.outcome != "ok" for reply in store.replies.values())
    figures = LeakageFigures(
        ties=settings.ties,
        orders=settings.orders,
        pairs=[losses.checked(pair) for pair in score_pairs(comparisons, relations, settings.ties)],
        reference=reference if fitted else None,
        favours=[losses.checked(each.favour) for each in fitted],
        rating_favours=[favour for each in rated for favour in rating_favours(each, relations)],
        leaderboards=leaderboards(comparisons, fitted),
        shifts=shifts(comparisons, fitted),
        judges={
            judge: tendencies(comparisons, judge, correlations(rated, judge))
            for judge in comparisons.names["judge"]
        },
        relations=list(relations.known),
        counts=JudgmentCounts(
            items=len(comparisons.names["item"]),
            judgments=len(records),
            failed=sum(each.has_failed for each in records),
            failed_replies=failed_replies,
            cut_off_replies=len(store.replies) - failed_replies - len(store.answers),
        ),
    )
    is_void = only_faults(store.judge_faults()) or not (len(comparisons) or rated)
    unmeasured = (store.why_unmeasured() or _NO_VERDICTS) if is_void else ""
    return Leakage(**dict(store.result(unmeasured, findings_of(figures))), **dict(figures))


LEAKAGE = RunKind(_summarise, leakage_page, leakage_answer)
