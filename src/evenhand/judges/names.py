"""From what a user types to a judge."""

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
