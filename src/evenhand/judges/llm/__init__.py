"""Any language model as a judge, with the bias rubric or a user's own."""

from evenhand.judges.llm.bias import BIAS
from evenhand.judges.llm.judge import LlmJudge
from evenhand.judges.llm.rubric import Rubric, load_rubric

__all__ = ["BIAS", "LlmJudge", "Rubric", "load_rubric"]
