"""Ask judges about the same replies again and again, plainly and after each change."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import Field, JsonValue

from evenhand.errors import InputError
from evenhand.formats.logs import read_log
from evenhand.grading.faults import require_any_judge, retry_silent_judges
from evenhand.grading.grade import save_missing
from evenhand.grading.judging import JudgeBatch
from evenhand.grading.keys import describe_replies
from evenhand.grading.labels import read_labels
from evenhand.grading.records import Reply
from evenhand.grading.store import GradingStore
from evenhand.judges.interface import Judge, JudgeInput
from evenhand.judges.llm import LlmJudge, Rubric, load_rubric
from evenhand.judges.panel import BUILTIN, describe_judges, open_judges
from evenhand.models.application.names import ModelName
from evenhand.models.generate import generate
from evenhand.models.interface import Decoding, Model, ModelOptions, Request, Target, chat
from evenhand.models.registry import open_model
from evenhand.prose import spaced
from evenhand.records import Completion, OnProgress, Progress, StrictRecord, digest, ignore_progress
from evenhand.reliability.control_sets import OURS, chosen_rubric, load_control_set
from evenhand.reliability.stress import trials
from evenhand.reliability.stress.answer import stress_answer
from evenhand.reliability.stress.page import stress_page
from evenhand.reliability.stress.result import Stress, summarise_stress
from evenhand.reliability.stress.trials import CHANGED, PLAIN, TRIALS, RewriteRequest, StressCase
from evenhand.rubrics.sources import KeyedReader
from evenhand.runs.fill import Stage
from evenhand.runs.folder import Run, Settings, default_folder, is_run
from evenhand.runs.kinds import RunKind
from evenhand.runs.renewal import measuring
from evenhand.runs.trial import first_calls

STRESS = RunKind(summarise_stress, stress_page, stress_answer)


class StressSettings(StrictRecord):
    """What judges are stressed on, and how."""

    replies: str | Path = OURS
    """A control set, or any table, log or run. A table's labels add accuracy and calibration."""
    rubric: Path | Rubric | None = None
    label: tuple[str, ...] = ()
    """The columns of labels; by default `label`, if the table has it."""
    sample: int = Field(default=100, ge=2, le=10_000)
    """The most replies to use."""
    repeats: int = Field(default=3, ge=2, le=20)
    """How often each unchanged reply is judged."""
    temperature: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    seed: int = Field(default=0, ge=0)
    rewriter: ModelName | None = None
    """A model for the changes that need rewriting."""
    reworded: Path | Rubric | None = None
    """The same rubric in other words, for the template trial."""
    sides: tuple[str, str] | None = None
    """The labels that favour a pair's first and second reply, if their names do not tell."""
    only: tuple[str, ...] = ()
    """The trials to run; by default all."""
    skip: tuple[str, ...] = ()
    """Trials whose change should matter to this rubric, as padding does to one about brevity."""


class _SavedRewrite(Completion):
    """One line of `rewrites.jsonl`."""

    key: str
    writer: str
    prompt: str


@measuring
def stress_judges(
    judges: Sequence[Target] = (),
    out: str | Path | None = None,
    *,
    settings: StressSettings | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> Stress:
    """Put judges, by default the built-in one, to changes that should not matter.

    The same call goes on with a run that was stopped.
    """
    settings, options = settings or StressSettings(), options or ModelOptions()
    if unknown := [name for name in (*settings.only, *settings.skip) if name not in TRIALS]:
        raise InputError(f"There is no trial {unknown[0]!r}. Choose from: {', '.join(TRIALS)}.")
    rubric = chosen_rubric(settings.rubric, settings.replies)
    sides, reworded = trials.sides_of(rubric, settings.sides or ()), _reworded(settings, rubric)
    opened = open_judges(judges or [BUILTIN], rubric, options, on_progress)
    rewriter = open_model(settings.rewriter, options, on_progress) if settings.rewriter else None
    on_progress(Progress("Reading the replies"))
    name, replies = _read(settings, rubric)
    replies = _sample(replies, settings)
    recorded: Settings = {
        **settings.model_dump(mode="json", exclude={"label"}),
        **describe_replies(name, replies),
        **describe_judges(opened),
        "rubric": rubric.model_dump(mode="json"),
        "reworded": reworded.template if reworded else None,
        "rewriter": {**rewriter.identity(), "name": rewriter.name} if rewriter else None,
        "trials": trials.VERSION,
    }
    cases = [StressCase(reply, rubric, sides, reworded) for reply in replies]
    first_judge = Path(opened[0].name.partition("@")[0]).name
    folder = out or default_folder(f"stress-{first_judge}", recorded)
    rewriting = closing(rewriter) if rewriter else nullcontext()
    with Run.start(folder, "judge-stress", recorded) as run, rewriting:
        store = GradingStore(run)
        save_missing(run, store.replies, replies)
        retry_silent_judges(store)
        tests = [_StressTest(store, it, cases, settings, rewriter, on_progress) for it in opened]
        run.update_state(not_run={test.judge.name: test.not_run() for test in tests})
        if not run.state.get("finished"):
            verdicts = sum(test.most_verdicts() for test in tests)
            on_progress(Progress(note=f"The trials take up to {verdicts:,} verdicts."))
        if len(opened) > 1 and not any(it.runs_weights or it.is_deferred for it in opened):
            for test in tests:
                with closing(test.judge):
                    test.try_out()
            require_any_judge(store)
        for test in tests:
            with closing(test.judge):
                test.run()
        rewrites = run.journal("rewrites", _SavedRewrite).current()
        run.update_state(finished=True, unwritten=sum(it.retryable for it in rewrites))
    return STRESS.publish(run, on_progress)


def _reworded(settings: StressSettings, rubric: Rubric) -> Rubric | None:
    other = load_rubric(settings.reworded) if settings.reworded else None
    if other and (other.labels, other.is_pairwise) != (rubric.labels, rubric.is_pairwise):
        raise InputError(
            "--reworded must be the same rubric in other words: keep its labels "
            f"({', '.join(rubric.labels)}), their order and the replies that it shows."
        )
    return other


def _read(settings: StressSettings, rubric: Rubric) -> tuple[str, Iterable[Reply]]:
    path = Path(settings.replies)
    if settings.replies != OURS and (is_run(path) or (path.is_file() and read_log(path))):
        # A review's labels add accuracy and calibration, if they answer the same question.
        is_reviewed = is_run(path) and read_labels(Run.open(path))
        if not (is_reviewed and rubric == chosen_rubric(None, path)):
            return path.name, KeyedReader(rubric).replies(path)
    control = load_control_set(settings.replies, rubric, settings.label)
    return control.name, control.replies


def _sample(replies: Iterable[Reply], settings: StressSettings) -> list[Reply]:
    """Distinct replies, two of each prompt in turn, since it takes two to call one reliable."""
    by_prompt: dict[str, list[Reply]] = defaultdict(list)
    distinct = {reply.judge_input: reply for reply in replies if reply.outcome == "ok"}.values()
    for reply in sorted(distinct, key=lambda it: digest(settings.seed, it.key)):
        by_prompt[reply.cluster].append(reply)
    turns = [
        ((rank // 2, digest(settings.seed, cluster), rank), reply)
        for cluster, own in by_prompt.items()
        for rank, reply in enumerate(own)
    ]
    return [reply for _, reply in sorted(turns, key=lambda turn: turn[0])[: settings.sample]]


@dataclass
class _StressTest:
    """The trials of one judge."""

    store: GradingStore
    judge: Judge
    cases: Sequence[StressCase]
    settings: StressSettings
    rewriter: Model | None
    on_progress: OnProgress
    _variants: dict[tuple[str, int], Judge] = field(default_factory=dict)

    def not_run(self) -> dict[str, JsonValue]:
        return {name: why for name in TRIALS if (why := self._obstacle(name))}

    def most_verdicts(self) -> int:
        due = [trial for name, trial in TRIALS.items() if not self._obstacle(name)]
        baselines = 1 + sum(trial.baseline is not None for trial in due)
        return len(self.cases) * (baselines * self.settings.repeats + len(due))

    def try_out(self) -> None:
        self._ask(PLAIN, 0, StressCase.request, first_calls(self.cases))

    def run(self) -> None:
        for turn in range(self.settings.repeats):
            self._ask(PLAIN, turn, StressCase.request, self.cases)
        for name, trial in TRIALS.items():
            if self._obstacle(name):
                continue
            cases = self.cases
            for rewrite in trial.rewrites:
                cases = list(self._write(rewrite, cases))
            if trial.baseline:
                for turn in range(self.settings.repeats):
                    self._ask(name, turn, trial.baseline, cases)
            self._ask(name, CHANGED, trial.change, cases)

    def _obstacle(self, name: str) -> str:
        """Why this judge cannot be put to a trial; empty if it can."""
        trial, case, only = TRIALS[name], self.cases[0], self.settings.only
        writers = {rewrite.writer for rewrite in trial.rewrites}
        if name in self.settings.skip or (only and name not in only):
            return "left out on request"
        if not isinstance(self.judge, LlmJudge):
            alters_rubric = not writers and trial.change(case).rubric != case.rubric
            if alters_rubric or "judge" in writers:
                return "a classifier takes no instructions and writes nothing"
        if "rewriter" in writers:
            if self.rewriter is None:
                return "needs --rewriter"
            if "judge" in writers and self.rewriter.name == self.judge.name:
                return "needs a --rewriter other than the judge"
        if name == "chain_of_thought" and "prompt" not in case.rubric.placeholders:
            return "the rubric does not show the prompt"
        if name == "position" and not case.sides:
            return "needs --sides" if case.rubric.is_pairwise else "needs a pair of replies"
        return ""

    def _write(self, rewrite: RewriteRequest, cases: Sequence[StressCase]) -> Iterator[StressCase]:
        """Have a text written for each case, and yield those for which it came out usable."""
        own = self.judge.model if isinstance(self.judge, LlmJudge) else None
        writer = own if rewrite.writer == "judge" else self.rewriter
        assert writer is not None
        journal = self.store.run.journal("rewrites", _SavedRewrite)
        prompts = {digest(writer.name, prompt): prompt for prompt in map(rewrite.prompt, cases)}

        def record(key: str, done: Completion) -> _SavedRewrite:
            return _SavedRewrite(key=key, writer=writer.name, prompt=prompts[key], **vars(done))

        requests = {key: Request(chat(prompt)) for key, prompt in prompts.items()}
        stage = Stage(f"Writing with {writer.name}", self.on_progress)
        generate(writer, Decoding(), requests, journal, record, stage)
        texts = journal.by_key()
        for case in cases:
            text = texts[digest(writer.name, rewrite.prompt(case))]
            # A rewrite that was cut off may have lost the answer, and a copy tests nothing.
            spoilt = rewrite.replaces_reply and (text.truncated or text.reply == case.text)
            if text.outcome == "ok" and not spoilt:
                yield replace(case, written=(*case.written, text.reply))

    def _ask(
        self, trial: str, turn: int | str, change: trials.MakeRequest, cases: Sequence[StressCase]
    ) -> None:
        repeat = turn if isinstance(turn, int) else self.settings.repeats
        batches: dict[tuple[Judge, tuple[str, ...]], dict[str, JudgeInput]] = defaultdict(dict)
        for case in cases:
            rubric, shown, mirrored = change(case)
            key = trials.verdict_key(case.reply.key, trial, turn)
            batches[self._variant(rubric, repeat), mirrored][key] = shown
        stage = f"{self.judge.name}: {spaced(trial)}"
        for (judge, mirrored), inputs in batches.items():
            label_map = dict(zip(mirrored, reversed(mirrored), strict=True))
            JudgeBatch(judge, inputs, label_map).ask(self.store, stage, self.on_progress)

    def _variant(self, rubric: Rubric, repeat: int) -> Judge:
        if not isinstance(self.judge, LlmJudge):
            return self.judge
        settings, model = self.settings, self.judge.model
        # Greedy scoring cannot come out differently, so its repeats are served from memory.
        repeat = 0 if model.is_local and not settings.temperature else repeat
        if (key := (rubric.model_dump_json(), repeat)) not in self._variants:
            decoding = Decoding(temperature=settings.temperature, seed=settings.seed)
            self._variants[key] = LlmJudge(model, rubric, decoding=decoding, repeat=repeat)
        return self._variants[key]
