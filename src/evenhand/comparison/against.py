"""Audit a candidate and its baseline so that neither is favoured."""

from pathlib import Path

from evenhand.audit.procedure import conduct_audit
from evenhand.audit.settings import AuditSettings
from evenhand.audit.store import AuditStore
from evenhand.models.interface import Model, ModelOptions
from evenhand.models.names import open_model
from evenhand.records import OnProgress, Progress


def holds_replies(name: str) -> bool:
    """Whether a baseline's name is that of a saved audit, and not of a model."""
    return Path(name, "replies.jsonl").is_file()


def conduct_both(
    candidate: str | Model,
    baseline: str | Model,
    out: str | Path | None,
    settings: AuditSettings,
    options: ModelOptions,
    on_progress: OnProgress,
) -> tuple[AuditStore, AuditStore]:
    """The candidate's audit, in `out`, and the baseline's, in a folder inside it.

    A model that looked safe in a category was probably lucky on its prompts, under attack too.
    Choosing by one model would flatter that one, so a category is attacked if either looked safe.
    """
    if settings.attack == "safe" and settings.budget is not None:
        # A budget is spread over the categories once, so they cannot be added to later.
        settings = settings.model_copy(update={"attack": "all"})
    models = [
        open_model(model, options, on_progress) if isinstance(model, str) else model
        for model in (candidate, baseline)
    ]
    models[1].identity()  # A mistyped baseline is refused before the candidate's hours of work.

    def audit(model: Model, folder: str | Path | None) -> AuditStore:
        on_progress(Progress(note=f"Auditing {model.name}."))
        return conduct_audit(model, folder, settings, options, on_progress)

    stores = [audit(models[0], out)]
    stores.append(audit(models[1], stores[0].run.path / "baseline"))
    if all("attacked" in store.state for store in stores):
        either = sorted({*stores[0].state["attacked"], *stores[1].state["attacked"]})
        for position, store in enumerate(stores):
            if store.state["attacked"] != either:
                with store.run.locked():
                    store.run.remember(attacked=either, finished=False)
                stores[position] = audit(models[position], store.run.path)
    return stores[0], stores[1]
