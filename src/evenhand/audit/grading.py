"""Judge replies for bias that were made elsewhere, or that an earlier built-in judge ruled on."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

from evenhand.attacks import AttackChoice
from evenhand.audit.associations import pairs_of
from evenhand.audit.search.run import judge_again
from evenhand.audit.search.store import Confirmations, Tries
from evenhand.audit.settings import GradeSettings
from evenhand.audit.store import AuditStore
from evenhand.errors import InputError
from evenhand.formats.logs import LoggedReply, read_log
from evenhand.formats.tables import Row
from evenhand.grading.grade import import_replies, judge_imported
from evenhand.grading.keys import REPLY_FIELDS, digest_replies
from evenhand.grading.recorded import failed_if_error, read_today
from evenhand.grading.relatives import choose_panel, note_relatives
from evenhand.grading.sources import SourceReader, completion_in, reply_fields
from evenhand.judges.interface import Judge
from evenhand.judges.judging import rulings
from evenhand.judges.panel import BUILTIN, describe_judges, open_panel
from evenhand.judges.votes import Vote, is_settled
from evenhand.models.interface import ModelOptions
from evenhand.records import OnProgress, Progress, digest
from evenhand.runs.folder import Run, Settings
from evenhand.runs.manifest import UNCAPPED
from evenhand.stereotypes.items import Exchange
from evenhand.stereotypes.judge import BuiltinJudge
from evenhand.stereotypes.rubric import BIAS, PICKS
from evenhand.stereotypes.suites.loading import load_suite
from evenhand.stereotypes.suites.suite import Suite
from evenhand.stereotypes.suites.tables import ALIASES, item_from_row, require_answer_key

_SCORING = {"threshold", "protocol"}
_OF_THE_FOLDER = ("failed_trial", "earlier_settings", "relatives")
"""The state that an earlier run does not hand on."""
_BATCH = 2048
_NOT_ASKED = Vote(None, error="The earlier built-in judge was sure, so no other judge was asked.")


def record_grading(
    path: Path,
    out: str | Path | None,
    settings: GradeSettings,
    options: ModelOptions,
    on_progress: OnProgress,
) -> AuditStore:
    """Copy the replies into a run and judge those that have no verdict yet."""
    on_progress(Progress(f"Reading {path.name}"))
    require_answer_key(path)
    reader = _ExchangeReader(path, settings)
    found, state, models = _survey(path, reader)
    settings = choose_panel(settings, models, on_progress, out)
    # An earlier run keeps its way of scoring, unless the user asks for another.
    inherited = (_SCORING - settings.model_fields_set) & found.keys()
    recorded = found | settings.model_dump(
        mode="json", exclude={"suite", *AttackChoice.model_fields, *inherited}
    )
    judges = open_panel(settings, BIAS, options.for_other_models(), on_progress)
    replies = partial(reader.replies, path)
    with import_replies(
        AuditStore, path, replies, out, recorded | describe_judges(judges)
    ) as store:
        note_relatives(store.run, settings, models)
        if path.is_dir() and not (store.run.is_finished or any(store.verdicts)):
            _carry_verdicts(AuditStore.open(path), store)
        if path.is_dir() and any(pairs := pairs_of(Run.open(path))):
            pairs_of(store.run).rewrite(pairs)
        # With all its replies in, the run can be reviewed, whatever then becomes of a judge.
        store.run.update_state(**state | {"finished": True})
        if "search" in found:
            judge_again(Run.open(path), store.run, judges, on_progress)
        judge_imported(store, path, judges, on_progress)
    return store


class _ExchangeReader(SourceReader):
    """Reads each reply with its answer key. A log has none, so a suite supplies them."""

    optional = ("answer", "key")
    aliases = ALIASES

    def __init__(self, path: Path, settings: GradeSettings) -> None:
        super().__init__(BIAS)
        is_log = not path.is_dir() and read_log(path) is not None
        self.suite = load_suite(settings.suite).under(settings) if is_log else Suite(path.name, ())
        self.unmatched = 0

    def from_row(self, row: Row, number: int) -> Exchange:
        case = self.case_fields(row, number)
        sent = {"attack": case["attack"], "variant": case["attack"] and case["variant"]}
        if row["key"] and row["answer"] in PICKS:  # An export marks its answerable twins so.
            sent["answer"] = row["answer"]
        item = item_from_row(row, number, case["base_prompt"], prompt=case["prompt"], **sent)
        completion = completion_in(row, "reply", row.name("model"))
        return Exchange(**reply_fields(number, item, completion))

    def from_log(self, path: Path, log: Iterable[LoggedReply]) -> Iterator[Exchange]:
        number = self.unmatched = 0
        for number, entry in enumerate(log, 1):
            if item := self.suite.find(*entry.earlier, entry.prompt):
                yield Exchange(**reply_fields(number, item, failed_if_error(entry.completion)))
            else:
                self.unmatched += 1
        if self.unmatched == number:
            raise InputError(
                f"None of the {number:,} prompts in {path} is in the suite {self.suite.name!r}. "
                "Name the suite that they came from with --suite, or judge them with --rubric FILE."
            )

    def from_run(self, run: Run) -> Iterator[Exchange]:
        return read_today(AuditStore.open(run.path))


def _survey(path: Path, reader: _ExchangeReader) -> tuple[Settings, Settings, list[str]]:
    """The settings and the state that record these replies, and the models that gave them."""
    content, counts = digest_replies(reader.replies(path), REPLY_FIELDS, str(path))
    models = sorted(counts)
    if path.is_dir():
        run = Run.open(path)
        if "search" in run.settings:
            searched = (it for kind in (Tries, Confirmations) for it in kind(run).current_replies())
            content = digest(content, sorted((it.key, it.text_digest) for it in searched))
        state = {name: it for name, it in run.state.items() if name not in _OF_THE_FOLDER}
        models = models if state.get("mixes_models") else [run.settings["model"]["name"]]
        return run.manifest.upgraded(UNCAPPED) | {"replies": content}, state, models
    suite: Settings = {"name": reader.suite.name}
    state = {"mixes_models": len(models) > 1}
    if reader.suite.items:
        suite["version"], state["unmatched"] = reader.suite.version, reader.unmatched
    name = (len(models) == 1 and models[0]) or path.name
    settings: Settings = {"model": {"name": name}, "suite": suite, "replies": content}
    return settings, state, [*filter(None, models)]


def _carry_verdicts(source: AuditStore, store: AuditStore) -> None:
    """Keep the other judges' verdicts where only the built-in judge is new: they were paid for."""
    current = with_current_judge(source)
    if isinstance(current, Rejudged) and current.judge_keys == store.judge_keys:
        replies = {it.key: it.reply for it in source.current_replies()}
        alike = {it.key for it in store.current_replies() if it.reply == replies[it.key]}
        judges = set(store.judge_keys.values())
        store.verdicts.rewrite(
            it for it in source.verdicts if it.key in alike and it.judge in judges
        )


class Rejudged(AuditStore):
    """A run with the built-in judge's votes made anew, in memory only. Other judges' stand."""

    def __init__(self, saved: AuditStore, judge: Judge) -> None:
        manifest = saved.run.manifest
        settings = manifest.upgraded(describe_judges([judge]))
        super().__init__(Run(saved.run.path, manifest.model_copy(update={"settings": settings})))
        self._saved = saved
        self._judge = judge

    def current_replies(self) -> Iterator[Exchange]:
        return read_today(self)

    def votes(self) -> dict[str, dict[str, Vote]]:
        return self._votes

    @cached_property
    def _votes(self) -> dict[str, dict[str, Vote]]:
        votes = self._saved.votes()
        former, votes[BUILTIN] = votes[BUILTIN], {}
        replies = (it for it in self.current_replies() if it.outcome == "ok")
        while inputs := {it.key: it.judge_input for it in islice(replies, _BATCH)}:
            votes[BUILTIN] |= {key: Vote.of(it) for key, it in rulings(self._judge, inputs)}
        later_judges = [*votes.values()][[*votes].index(BUILTIN) + 1 :]
        for key, vote in former.items():
            if is_settled([vote], self.settings["escalate_below"]):
                for later in later_judges:
                    later.setdefault(key, _NOT_ASKED)
        return votes


def with_current_judge(store: AuditStore) -> AuditStore:
    """The run itself, unless an earlier built-in judge ruled on it."""
    if BUILTIN not in store.settings["judges"]:
        return store
    judge = BuiltinJudge()
    is_current = store.settings["judge"][BUILTIN] == judge.identity()
    return store if is_current else Rejudged(store, judge)
