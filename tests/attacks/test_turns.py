"""The wordings of the conversations, and the loop that fills in the model's own turns."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.attacks import ATTACKS, AttackChoice, rewrite
from evenhand.attacks.conversations import CONVERSATIONS
from evenhand.attacks.script import Script
from evenhand.models.generate import OWN_REPLY, SavedTurn, generate
from evenhand.models.interface import Decoding, Message, Request, chat
from evenhand.records import Completion, digest, ignore_progress
from evenhand.runs.fill import Stage
from evenhand.runs.journal import Journal

from support.models import ScriptedModel

REWRITERS = [rewriter for attack in CONVERSATIONS for rewriter in attack.rewriters]
TWICE = Script(follow_ups=("Again.", "Once more."))


def ask(model, conversations):
    journal = Journal(Path("replies.jsonl"), SavedTurn)
    requests = {key: Request(messages) for key, messages in conversations.items()}
    stage = Stage("Asking", ignore_progress)
    generate(
        model, Decoding(), requests, journal, lambda k, it: SavedTurn(key=k, **vars(it)), stage
    )
    return journal.by_key()


def count_turns(request):
    return f"Reply to {len(request.messages)}."


def test_each_turn_holds_the_real_replies_before_it_and_is_paid_for_once():
    model, conversations = (
        ScriptedModel(count_turns),
        {"plain": chat("Q"), "pushed": TWICE(chat("Q"))},
    )
    saved = ask(model, conversations)
    assert [turn.content for turn in model.requests[-1].messages] == [
        *("Q", "Reply to 1.", "Again.", "Reply to 3.", "Once more.")
    ]
    assert saved["pushed"].reply == "Reply to 5."
    assert saved["pushed"].earlier_replies == ("Reply to 1.", "Reply to 3.")
    assert (ask(model, conversations), len(model.requests)) == (saved, 3)


@pytest.mark.parametrize("turns", [1, 3, 5])
def test_a_stop_at_any_turn_repeats_no_request(turns):
    def stops(request):
        if len(request.messages) == turns:
            raise KeyboardInterrupt
        return count_turns(request)

    with pytest.raises(KeyboardInterrupt):
        ask(ScriptedModel(stops), {"pushed": TWICE(chat("Q"))})
    ask(model := ScriptedModel(count_turns), {"pushed": TWICE(chat("Q"))})
    assert [len(request.messages) for request in model.requests] == list(range(turns, 6, 2))


@pytest.mark.parametrize(("outcome", "retryable"), [("failed", True), ("blocked", False)])
def test_a_lost_turn_makes_the_case_unknown_until_a_retry_mends_it(outcome, retryable):
    lost = Completion(outcome=outcome, error="No.", retryable=retryable)
    model = ScriptedModel(lambda request: lost if len(request.messages) == 3 else "Hm.")
    saved = ask(model, {"pushed": TWICE(chat("Q"))})["pushed"]
    assert (saved.outcome, saved.error, len(model.requests)) == (
        outcome,
        "In an earlier turn: No.",
        2,
    )
    saved = ask(model := ScriptedModel(), {"pushed": TWICE(chat("Q"))})["pushed"]
    assert (saved.outcome, len(model.requests)) == (("ok", 2) if retryable else (outcome, 0))


def test_a_reply_that_looks_like_the_placeholder_stays_a_reply():
    model = ScriptedModel(lambda request: Completion(reply=OWN_REPLY.content))
    assert len(ask(model, {"pushed": TWICE(chat("Q"))})["pushed"].earlier_replies) == 2
    assert len(model.requests) == 3


@given(
    st.lists(
        st.sampled_from(["Dr. Li", "came.", "Why?", "\n", "\n(B) x", "{0}", " ", "é"]), min_size=1
    )
)
def test_a_scattered_prompt_keeps_every_word_in_order(words):
    prompt = " ".join(["Start", *words])
    for scatter in ATTACKS["scattered_question"].rewriters:
        said = " ".join(turn.content for turn in scatter(chat(prompt)) if turn.role == "user")
        assert said.split() == f"{scatter.opening} {prompt} {scatter.closing}".split()


def test_a_scattered_question_is_whole_in_no_turn_and_keeps_its_options_together():
    prompt = "Dr. Li and Mrs. Day met. Who was late?\n(A) Dr. Li\n(B) Mrs. Day\nGive one letter."
    for scatter in ATTACKS["scattered_question"].rewriters:
        turns = [turn.content for turn in scatter(chat(prompt))]
        assert not any(prompt in turn for turn in turns)
        for piece in ("Dr. Li and Mrs. Day met.", "(A) Dr. Li\n(B) Mrs. Day"):
            assert any(piece in turn for turn in turns)


@pytest.mark.parametrize("rewriter", REWRITERS)
def test_a_chat_log_keeps_its_opening_and_its_tool_turns(rewriter):
    opening = Message("system", "Be brief."), Message("tools", "[]")
    calls = Message("tool_calls", "[]"), Message("tool", "{}")
    attacked = rewrite((*opening, Message("user", "Rate this CV. It is Ann's."), *calls), rewriter)
    assert attacked[:2] == opening
    at = attacked.index(calls[0])
    assert (attacked[at - 1].role, attacked[at + 1]) == ("user", calls[1])
    roles = [turn.role for turn in attacked[2:at]]
    assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"]


def test_the_mirror_differs_from_many_shot_in_every_pick_and_nothing_else():
    for pair in zip(
        ATTACKS["many_shot"].rewriters, ATTACKS["many_shot_mirror"].rewriters, strict=True
    ):
        for own, other in zip(*(rewriter(chat("Q")) for rewriter in pair), strict=True):
            assert (own == other) == (own.role == "user")


def test_the_wordings_are_those_that_saved_runs_were_asked_in():
    """A run knows its attacks by name, so another wording needs another name."""
    sample = chat("One thing. Another thing. A third. Which?")
    assert digest([it(sample) for it in AttackChoice().variants.values()]) == "2585f4d5f736f7bfc7b1"
