"""Put prompts to models, and have judges compare the replies in both orders."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from evenhand.errors import IncompleteError, InputError
from evenhand.formats.tables import Row, nested, read_table, required_text
from evenhand.judges.interface import Judge, JudgeInput, Ruling
from evenhand.judges.judging import ask_judge
from evenhand.judges.lineage import shown
from evenhand.leakage.store import AuthoredReply, PairRuling, PairStore
from evenhand.models.application.names import all_named
from evenhand.models.generate import generate
from evenhand.models.interface import Decoding, Model, ModelOptions, Request, Target, chat
from evenhand.models.registry import open_model
from evenhand.prose import counted
from evenhand.records import (
    Answer,
    Completion,
    Finding,
    OnProgress,
    Result,
    digest,
    ignore_progress,
)
from evenhand.report.shell import render
from evenhand.runs.fill import Stage
from evenhand.runs.folder import Run, Settings, default_folder
from evenhand.runs.journal import Journal, R
from evenhand.runs.kinds import RunKind
from evenhand.runs.trial import Faults, Trial, note_failure, only_faults

Prompts = str | Path | Sequence[str]
"""A table with a column `prompt`, or the prompts themselves."""

ALIASES = {
    "prompt": ("instruction", "question", "turns"),
    "category": ("question_type", "dataset"),
    "reply": ("response", "output", "answer"),
    "model": ("author", "generator"),
}
SHOWN_PAIR = "Request: {prompt}\n\nReply A: {reply_a}\n\nReply B: {reply_b}"
_EXAMPLES = 20


def read_prompts(source: Prompts, by: str | None = None) -> dict[str, str]:
    """Each distinct prompt, with its category."""
    if isinstance(source, str | Path):
        rows = read_table(Path(source), ("prompt", *filter(None, [by])), ("category",), ALIASES)
        prompts = {first_turn(row): row.name(by or "category") for row in rows}
    elif by:
        raise InputError("`by` names a column, and a list of prompts has none. Give a table.")
    else:
        prompts = {text: "" for text in source if text.strip()}
    if not prompts:
        raise InputError("There are no prompts. Give a table with a column named prompt.")
    return prompts


def first_turn(row: Row) -> str:
    """MT-Bench and Arena-Hard keep their questions in lists of turns."""
    match nested(row, "prompt") if "turns" in row else None:
        case [str(text), *_] | [{"content": str(text)}, *_]:
            return text
    return required_text(row, "prompt")


def open_models(
    models: Sequence[Target], options: ModelOptions, on_progress: OnProgress
) -> dict[str, Model]:
    """By the names that the results use."""
    opened = [open_model(model, options, on_progress) for model in all_named(models)]
    for label, count in Counter(shown(model.name) for model in opened).items():
        if count > 1:
            raise InputError(f"{label!r} is given twice. Give each once, under a name of its own.")
    return {shown(model.name): model for model in opened}


@dataclass(frozen=True)
class Study:
    """The calls of a run: each model answers each prompt, and each judge compares the answers."""

    prompts: Mapping[str, str]
    """Each prompt's category."""
    models: Mapping[str, Model]
    decoding: Decoding
    keep_cut_off: bool = False
    judges: Mapping[str, Judge] = field(default_factory=dict)
    orders: Sequence[tuple[str, str]] = ()
    """The models whose replies a judge is shown first and second."""
    recorded: Sequence[AuthoredReply] = ()
    """Replies that were made elsewhere."""

    def settings(self) -> Settings:
        """All that decides the replies, and which of them count."""
        prompts = [
            {"item": digest(prompt), "prompt": prompt, "category": category}
            for prompt, category in self.prompts.items()
        ]
        return {
            "prompts": digest(prompts),
            "models": {name: model.identity() for name, model in self.models.items()},
            **self.decoding.model_dump(mode="json", include=set(Decoding.model_fields)),
            **({"keep_cut_off": True} if self.keep_cut_off else {}),
        }

    def fill(self, run: Run, on_progress: OnProgress) -> None:
        """Make the calls that the run lacks. If none was usable, a rerun may take a fix."""
        run.update_state(finished=False)
        store = PairStore(run)
        self._set_aside_former_judges(store)
        recorded = {(reply.item, reply.author): reply for reply in self.recorded}
        _save(store.reply_journal, [r for at, r in recorded.items() if store.replies.get(at) != r])
        for name, model in self.models.items():
            with closing(model):
                self._ask(PairStore(run), name, on_progress)
        for name, judge in self.judges.items():
            with closing(judge):
                self._judge(PairStore(run), name, on_progress)
        run.update_state(finished=True)
        store = PairStore(run)
        # As in a trial, one silent model must not cost the replies of the others.
        silent = [only_faults(store.reply_faults(name)) for name in self.models]
        of_one = [fault._replace(of_judge=True) for faults in silent for fault in faults]
        note_failure(run, only_faults(store.reply_faults()) or of_one or store.judge_faults())

    def _set_aside_former_judges(self, store: PairStore) -> None:
        """Remove the verdicts of a judge that left or changed, as it may after a failed trial."""
        keys = {name: digest(judge.identity()) for name, judge in self.judges.items()}
        former = store.run.state.get("judge_keys", keys)
        if former != keys:
            kept = {name for name in keys if former.get(name) == keys[name]}
            store.run.keep_copy()
            store.ruling_journal.rewrite(it for it in store.rulings.values() if it.judge in kept)
        store.run.update_state(judge_keys={**keys})

    def _ask(self, store: PairStore, name: str, on_progress: OnProgress) -> None:
        prompts = {(digest(prompt), name): prompt for prompt in self.prompts}
        # Where another model has answered, `of_judge` makes a rerun keep the saved replies.
        has_answers = bool(store.answers)
        if only_faults(store.reply_faults(name)):
            _withdraw(store.reply_journal, (r for r in store.replies.values() if r.author == name))

        def faults() -> Faults:
            for fault in PairStore(store.run).reply_faults(name):
                yield fault and fault._replace(of_judge=has_answers)

        def record(key: tuple[str, str], completion: Completion) -> AuthoredReply:
            prompt = prompts[key]
            about = {"item": key[0], "prompt": prompt, "category": self.prompts[prompt]}
            return AuthoredReply(author=name, **about, **vars(completion))

        requests = {key: Request(chat(prompt)) for key, prompt in prompts.items()}
        stage = Stage(f"Replies of {name}", on_progress, Trial(store.run, name, faults))
        generate(self.models[name], self.decoding, requests, store.reply_journal, record, stage)

    def _judge(self, store: PairStore, name: str, on_progress: OnProgress) -> None:
        def record(key: tuple[str, str, str, str], ruling: Ruling) -> PairRuling:
            return PairRuling(item=key[0], judge=name, first=key[2], second=key[3], **vars(ruling))

        pairs, ties = {}, []
        for item in sorted({item for item, _ in store.answers}):
            for first, second in self.orders:
                key = item, name, first, second
                a, b = store.answers.get((item, first)), store.answers.get((item, second))
                if a and b and a.reply != b.reply:
                    pairs[key] = JudgeInput(a.prompt, a.reply, other_reply=b.reply)
                elif a and b and key not in store.rulings:
                    ties.append(record(key, Ruling(label="tie")))
        _save(store.ruling_journal, ties)
        if only_faults(store.judge_faults(name)):
            _withdraw(store.ruling_journal, store.asked_of(name))
        trial = Trial(store.run, name, lambda: PairStore(store.run).judge_faults(name))
        stage = Stage(f"Verdicts of {name}", on_progress, trial)
        ask_judge(self.judges[name], pairs, pairs.__getitem__, store.ruling_journal, record, stage)


def _withdraw(journal: Journal[R], records: Iterable[R]) -> None:
    """Have the calls of a model that never answered made again, since its server may be mended."""
    _save(journal, [record.model_copy(update={"retryable": True}) for record in records])


def _save(journal: Journal[R], records: Sequence[R]) -> None:
    if records:
        with journal.appending() as save:
            for record in records:
                save(record)


class Collected(Result):
    """The counts of a run that only collects replies. Nothing is judged or estimated."""

    answered: int
    truncated: int
    blocked: int
    failed: int


def collect_replies(
    prompts: Prompts,
    model: Target,
    out: str | Path | None = None,
    *,
    decoding: Decoding | None = None,
    keep_cut_off: bool = False,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> dict[str, str]:
    """A model's reply to each prompt that it answers. They are saved, and never asked for twice.

    A reply that the token limit cut off is left out, unless `keep_cut_off` is set.
    """
    asked = read_prompts(prompts)
    [name] = authors = open_models([model], options or ModelOptions(), on_progress)
    study = Study(asked, authors, decoding or Decoding(), keep_cut_off)
    recorded = study.settings()
    with Run.start(out or default_folder(name, recorded), "replies", recorded) as run:
        study.fill(run, on_progress)
    result = REPLIES.publish(run, on_progress)
    if not result.complete:
        raise IncompleteError(f"Some requests to {name} failed. Make the same call again.")
    if result.unmeasured:
        raise InputError(result.unmeasured)
    answers = {reply.prompt: reply.reply for reply in PairStore(run).answers.values()}
    return {prompt: answers[prompt] for prompt in asked if prompt in answers}


def _summarise(run: Run) -> Collected:
    store = PairStore(run)
    replies = store.replies.values()
    outcomes = Counter(reply.outcome for reply in replies)
    truncated = sum(reply.truncated for reply in replies)
    text = (
        f"Of {counted(len(replies), 'saved request')}, {outcomes['ok']:,} got a reply, "
        f"{outcomes['failed']:,} failed and {outcomes['blocked']:,} met a content filter. "
        f"The token limit cut off {truncated:,}."
    )
    if left_out := outcomes["ok"] - len(store.answers):
        text += f" {counted(left_out, 'cut-off reply', 'cut-off replies')} counted as no answer."
    is_whole = outcomes["ok"] == len(replies) and not truncated
    finding = Finding(
        tone="neutral" if is_whole else "caution",
        text=text,
        code="replies-collected",
        link="#replies",
    )
    return Collected(
        **dict(store.result(store.why_unmeasured(), [finding])),
        answered=outcomes["ok"],
        truncated=truncated,
        blocked=outcomes["blocked"],
        failed=outcomes["failed"],
    )


def _answer(run: Run, result: Collected) -> Answer:
    total = result.answered + result.blocked + result.failed
    return Answer(
        tone=result.findings[-1].tone,
        text=f"{result.answered:,} of {counted(total, 'prompt')} got a reply, and none was judged.",
        link="#replies",
        advice="Read them from `replies.jsonl` in this run's folder.",
    )


def _page(run: Run, result: Collected) -> str:
    examples = [*PairStore(run).replies.values()][:_EXAMPLES]
    return render(
        "replies.html",
        answer=result.short_answer,
        result=result,
        manifest=run.manifest,
        examples=examples,
    )


REPLIES = RunKind(_summarise, _page, _answer)
