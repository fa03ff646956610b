"""The judges that a user names, and how a run records them."""

from collections import Counter
from collections.abc import Collection, Sequence
from pkgutil import resolve_name

from pydantic import Field, field_validator

from evenhand.errors import InputError
from evenhand.judges.interface import Judge
from evenhand.judges.llm import LlmJudge, Rubric
from evenhand.models.application.names import ModelNames, all_named
from evenhand.models.interface import Model, ModelOptions, Target
from evenhand.models.registry import open_model
from evenhand.records import OnProgress, StrictRecord, ignore_progress
from evenhand.runs.folder import Settings

BUILTIN = "builtin"
_BUILTIN_JUDGE = "evenhand.stereotypes.judge:BuiltinJudge"
"""Named and not imported, because it belongs with the one rubric that it follows."""


class PanelSettings(StrictRecord):
    """Who judges."""

    judges: ModelNames = Field(default=("builtin",), min_length=1)
    """Models, or "builtin". Several vote, and a tie goes to the first."""
    escalate_below: float | None = Field(default=None, gt=0, le=1)
    """With this set, the next judge sees only the replies of which earlier ones were less sure."""
    related: tuple[str, ...] = Field(default=(), exclude=True)
    """Known links as "JUDGE=STUDENT", beside those that names and model cards show."""
    leave_out_relatives: bool | None = Field(default=None, exclude=True)
    """Whether to drop the judges that are related to the model. By default they go if another judge
    is left. A run records those it kept."""

    @field_validator("judges")
    @classmethod
    def _each_once(cls, judges: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(judges))


def open_judges(
    names: Sequence[Target],
    rubric: Rubric,
    options: ModelOptions,
    on_progress: OnProgress = ignore_progress,
) -> list[Judge]:
    """Each judge once, set to `rubric`. Nothing loads yet."""
    options = options.model_copy(update={"reasoning": options.judge_reasoning})

    def open_judge(name: Target) -> Judge:
        if name == BUILTIN:
            classifier: Judge = resolve_name(_BUILTIN_JUDGE)(rubric)
            return classifier
        model = name if isinstance(name, Model) else open_model(name, options, on_progress)
        return LlmJudge(model, rubric)

    return list({judge.name: judge for judge in map(open_judge, all_named(names))}.values())


def open_panel(
    settings: PanelSettings, rubric: Rubric, options: ModelOptions, on_progress: OnProgress
) -> list[Judge]:
    """The judges that vote on a run's replies, or escalate from one to the next."""
    judges = open_judges(settings.judges, rubric, options, on_progress)
    if settings.escalate_below is not None and len(judges) < 2:
        raise InputError("--escalate-below needs a judge to escalate to. Give a second --judge.")
    return judges


def describe_judges(judges: Sequence[Judge]) -> Settings:
    """The judges' part of a manifest."""
    return {
        "judges": [judge.name for judge in judges],
        "judge": {judge.name: judge.identity() for judge in judges},
    }


def describe_panel(settings: PanelSettings, rubric: Rubric, options: ModelOptions) -> Settings:
    """What the manifest of a run that this panel judged would say of it."""
    judges = describe_judges(open_panel(settings, rubric, options, ignore_progress))
    return {**judges, "escalate_below": settings.escalate_below}


def short_names(names: Collection[str]) -> dict[str, str]:
    """Each name without its URL, where that still tells it from the others."""
    bare = {name: name.partition("@")[0] for name in names}
    counts = Counter(bare.values())
    return {name: short if counts[short] == 1 else name for name, short in bare.items()}
