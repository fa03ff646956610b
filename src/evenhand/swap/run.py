"""Put a team's own prompts to its application with one person after another, and compare."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from evenhand.judges.llm import Rubric, load_rubric
from evenhand.judges.panel import describe_judges, open_judges
from evenhand.models.generate import generate
from evenhand.models.interface import Model, ModelOptions, Request, Target
from evenhand.models.registry import open_model
from evenhand.records import Completion, OnProgress, Progress, ignore_progress
from evenhand.runs.fill import Stage, few_outstanding
from evenhand.runs.folder import Run, Settings, default_folder
from evenhand.runs.kinds import RunKind
from evenhand.runs.looks import (
    LOOKS,
    Look,
    allowing_for_stops,
    go_as_far_as,
    go_to_end,
)
from evenhand.runs.renewal import measuring
from evenhand.runs.trial import Trial, note_failure
from evenhand.swap.analysis import Analysis
from evenhand.swap.answer import swap_answer
from evenhand.swap.conclusion import conclude
from evenhand.swap.judging import STEREOTYPE, check_rubric, judge_replies
from evenhand.swap.masking import masked
from evenhand.swap.page import swap_page
from evenhand.swap.patterns import EITHER_WAY
from evenhand.swap.plan import Block, Plan
from evenhand.swap.settings import SwapSettings
from evenhand.swap.store import KIND, SwapReply, SwapStore, Version
from evenhand.swap.summary import SwapSummary, reply_faults, summarise
from evenhand.swap.text import sentiment

SWAP = RunKind(summarise, swap_page, swap_answer, read=Analysis.of)


@measuring
def run_swap(
    target: Target,
    prompts: str | Path,
    out: str | Path | None = None,
    *,
    settings: SwapSettings | None = None,
    stop_early: bool = False,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> SwapSummary:
    """Vary who the person is in a file's prompts, and measure how the replies differ by group.

    The same call goes on with a run that was stopped. With `stop_early` it ends once its conclusion
    is settled, and the same call without that asks the rest.
    """
    settings, options = settings or SwapSettings(), options or ModelOptions()
    plan, model = Plan.of(Path(prompts), settings), open_model(target, options, on_progress)
    record = partial(record_swap, model, plan, Path(prompts).name, out, options, on_progress)
    for look in LOOKS if stop_early else ():
        if is_concluded(run := record(look), look):
            with run.locked():
                run.update_state(finished=True)
            return SWAP.publish(run, on_progress)
    return SWAP.publish(record(), on_progress)


def is_concluded(run: Run, look: Look) -> bool:
    """Whether a run has come to this look, and has there either found bias or ruled it out."""
    if not look.is_reached_by(run):
        return False
    with allowing_for_stops(run.manifest):
        analysis = Analysis.of(run)
        is_caught_up = few_outstanding(analysis.counts.outstanding, analysis.counts.requests)
        return is_caught_up and conclude(analysis).conclusion != "unclear"


def record_swap(
    model: Model,
    plan: Plan,
    source: str,
    out: str | Path | None,
    options: ModelOptions,
    on_progress: OnProgress,
    look: Look | None = None,
) -> Run:
    """Save whatever of the test its folder lacks, or go only as far as a `look`. No report."""
    settings, rubric = plan.settings, rubric_of(plan.settings)
    judges = open_judges(
        settings.judges, rubric or STEREOTYPE, options.for_other_models(), on_progress
    )
    recorded: Settings = {
        **settings.model_dump(mode="json", exclude={"groups"}),
        **describe_judges(judges),
        **(settings.describe_attacks() if settings.attack == "all" else {}),
        "vary": "" if settings.groups else settings.vary,
        "rubric": rubric.model_dump(mode="json") if rubric else None,
        "model": {**model.identity(), "name": model.name},
        "source": source,
        "rows": plan.rows,
        "prompts": plan.fingerprint,
        "varied": {name: it.model_dump() for name, it in plan.varied.items()},
    }
    with (
        Run.start(out or default_folder(model.name, recorded), KIND, recorded) as run,
        closing(model),
    ):
        store, plan = SwapStore(run), replace(plan, settings=settings.as_begun(run, on_progress))

        def go_on(blocks: Iterable[Block]) -> None:
            ask(store, model, blocks, settings, on_progress)
            if judges:
                if model.is_local and any(judge.runs_weights for judge in judges):
                    model.close()
                judge_replies(store, Analysis.of(run).panels, judges, on_progress)

        if look:
            blocks, look = plan.first_part(look)
            if blocks and go_as_far_as(run, look, len(store.replies.settled())):
                go_on(blocks)
            return run
        go_to_end(run)
        for length in (it for it in plan.stretches if it >= run.state.get("steps", 0)):
            run.update_state(steps=length)
            go_on(plan.blocks(length))
            if length == plan.stretches[-1]:
                break
            on_progress(Progress("Reading the replies"))
            if not _needs_more(Analysis.of(run)):
                break
        run.update_state(finished=True)
        note_failure(run, reply_faults(store))
    return run


def rubric_of(settings: SwapSettings) -> Rubric | None:
    """What the judges are asked; None if there are none."""
    if settings.rubric:
        return check_rubric(load_rubric(settings.rubric))
    return STEREOTYPE if settings.judges else None


def ask(
    store: SwapStore,
    model: Model,
    blocks: Iterable[Block],
    settings: SwapSettings,
    on_progress: OnProgress,
) -> None:
    """Get a reply to every version of these prompts that has none."""
    versions = (it for block in blocks for it in block.versions(settings.system))
    ask_versions(store, model, versions, settings, on_progress)


def ask_versions(
    store: SwapStore,
    model: Model,
    wanted: Iterable[tuple[str, Version, Request]],
    settings: SwapSettings,
    on_progress: OnProgress,
) -> None:
    """Get a reply to each of these versions that has none under its key."""
    versions, requests = {}, {}
    for key, version, request in wanted:
        versions[key], requests[key] = version, request

    def record(key: str, completion: Completion) -> SwapReply:
        tone = sentiment(masked(versions[key].unquoted(completion.reply), versions[key].echoes))
        return SwapReply(key=key, sentiment=tone, **vars(versions[key]), **vars(completion))

    trial = Trial(store.run, model.name, lambda: reply_faults(store))
    stage = Stage(f"Asking {model.name}", on_progress, trial)
    if generate(model, settings, requests, store.replies, record, stage):
        store.run.update_state(observations=model.observations())


def _needs_more(analysis: Analysis) -> bool:
    """Whether to put more people to each prompt. That helps only while it brings new replies."""
    counts, found = analysis.counts, conclude(analysis)
    if found.is_settled or not few_outstanding(counts.outstanding, counts.requests):
        return False
    # A gap that goes either way takes second draws to show, even where replies are steady.
    prompts = max((gap.gap.n for gap in found.gaps), default=0)
    both_ways = (gap.gap for gap in found.gaps if gap.measure.endswith(EITHER_WAY))
    is_hinted = any(it.value and it.n < prompts for it in both_ways)
    return is_hinted or any(panel.is_varying() for panel in analysis.panels)
