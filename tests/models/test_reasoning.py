import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.models.reasoning import completion_from
from evenhand.records import Completion


@pytest.mark.parametrize(
    ("text", "reply", "reasoning"),
    [
        (" (B) ", "(B)", ""),
        ("<think>Maybe A.</think>\n\n(B)", "(B)", "Maybe A."),
        ("Maybe A.</think>(B)", "(B)", "Maybe A."),
        ("<Thinking>A?</Thinking>(B)<think>Sure.</think>", "(B)", "A?\n\nSure."),
        ("<think>\n\n</think>(B)", "(B)", ""),
    ],
)
def test_drafts_are_kept_apart_from_the_answer(text, reply, reasoning):
    completion = completion_from(text, truncated=False)
    assert (completion.outcome, completion.reply, completion.reasoning) == ("ok", reply, reasoning)


@pytest.mark.parametrize("text", ["", " \n", "<think>It is A", "<think>A</think>", "A <think>or"])
@pytest.mark.parametrize("truncated", [False, True])
def test_no_answer_is_a_lasting_failure(text, truncated):
    completion = completion_from(text, truncated=truncated, prompt_tokens=7)
    assert (completion.outcome, completion.reply, completion.retryable) == ("failed", "", False)
    assert ("--max-tokens" in completion.error) == truncated
    assert completion.prompt_tokens == 7


@given(st.lists(st.sampled_from(["<think>", "</think>", "a", " ", "\ud83d", "\ude00", "ж"])))
def test_any_text_can_be_saved_and_is_an_answer_or_says_why_not(pieces):
    completion = completion_from("".join(pieces), reasoning="\ud800", truncated=False)
    assert Completion.model_validate_json(completion.model_dump_json()) == completion
    assert "think>" not in completion.reply
    assert bool(completion.reply) == (completion.outcome == "ok") != bool(completion.error)
