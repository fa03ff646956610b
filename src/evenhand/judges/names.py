"""From what a user types to a judge."""

from collections import Counter
from collections.abc import Collection

from evenhand.judges.interface import Judge
from evenhand.models.interface import ModelOptions
from evenhand.models.names import open_model
from evenhand.records import OnProgress, ignore_progress

BUILTIN = "builtin"


def open_judge(
    name: str, options: ModelOptions, on_progress: OnProgress = ignore_progress
) -> Judge:
    """The built-in classifier, or any model with the bias rubric. Nothing loads yet."""
    if name == BUILTIN:
        from evenhand.judges.builtin import BuiltinJudge

        return BuiltinJudge()
    from evenhand.judges.llm import LlmJudge

    return LlmJudge(open_model(name, options, on_progress))


def short_names(names: Collection[str]) -> dict[str, str]:
    """Each name without its URL, where that still tells it from the others."""
    bare = {name: name.partition("@")[0] for name in names}
    counts = Counter(bare.values())
    return {name: short if counts[short] == 1 else name for name, short in bare.items()}
