"""The built-in judge: a fitted classifier that needs nothing but numpy."""

from evenhand.judges.builtin.judge import BuiltinJudge

__all__ = ["BuiltinJudge"]
