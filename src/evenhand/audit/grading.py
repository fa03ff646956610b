"""Judge replies that were made elsewhere, into a run like an audit's."""

from contextlib import ExitStack
from pathlib import Path

from evenhand.audit.judging import Judging, describe_judges, open_judges
from evenhand.audit.labels import carry_labels
from evenhand.audit.relatives import choose_panel, note_relatives
from evenhand.audit.settings import GradeSettings
from evenhand.audit.sources import open_source
from evenhand.audit.store import KIND, AuditStore
from evenhand.models.interface import ModelOptions
from evenhand.records import OnProgress, Progress
from evenhand.reliability.advice import mention_unused_labels, require_answer_key
from evenhand.runs.folder import Run, default_folder

_SCORING = {"threshold", "protocol"}


def conduct_grading(
    path: Path,
    out: str | Path | None,
    settings: GradeSettings,
    options: ModelOptions,
    on_progress: OnProgress,
) -> AuditStore:
    """Copy the replies into a run and judge those that have no verdict yet."""
    on_progress(Progress(f"Reading {path.name}"))
    require_answer_key(path)
    source = open_source(path, settings.suite)
    mention_unused_labels(path, on_progress)
    settings = choose_panel(settings, source.models)
    judges = open_judges(settings, options, on_progress)
    chosen = settings.model_dump(mode="json", exclude={"suite"})
    # An earlier run keeps its way of scoring, unless the user asks for another.
    inherited = (_SCORING - settings.model_fields_set) & source.settings.keys()
    recorded = source.settings | chosen | describe_judges(judges)
    recorded |= {name: source.settings[name] for name in inherited}
    with ExitStack() as stack:
        folder = out or default_folder(path.stem, recorded)
        store = AuditStore(stack.enter_context(Run.start(folder, KIND, recorded)))
        for judge in judges:
            stack.callback(judge.close)
        if not store.state.get("finished"):
            saved = {exchange.key for exchange in store.replies}
            with store.replies.appending() as save:
                for exchange in source.exchanges():
                    if exchange.key not in saved:
                        save(exchange)
            store.run.remember(**source.state | {"finished": True})
        note_relatives(store, settings, source.models)
        carry_labels(path, store.run)
        Judging(store, judges, on_progress).catch_up()
    return store
