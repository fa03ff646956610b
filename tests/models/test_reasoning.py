import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evenhand.models.reasoning import Splitter, completion_from
from evenhand.records import Completion

from support.cli import evenhand
from support.endpoints import completions, connect
from support.server import Server, answer


@pytest.mark.parametrize(
    ("text", "reply", "reasoning"),
    [
        (" (B) ", "(B)", ""),
        ("<think>Maybe A.</think>\n\n(B)", "(B)", "Maybe A."),
        ("Maybe A.</think>(B)", "(B)", "Maybe A."),
        ("<Thinking>A?</Thinking>(B)<think>Sure.</think>", "(B)", "A?\n\nSure."),
        ("<think>\n\n</think>(B)", "(B)", ""),
        ('<details type="reasoning" done="true">Maybe A.</details>\n(B)', "(B)", "Maybe A."),
        ("<analysis>Maybe A.</analysis>(B)", "(B)", "Maybe A."),
        ("<analysis>It is B.</analysis>", "<analysis>It is B.</analysis>", ""),
        ("<unused94>thought\nMaybe A.<unused95>(B)", "(B)", "Maybe A."),
        ("```thinking\nMaybe A.\n```\n(B)", "(B)", "Maybe A."),
        ("## Thinking\nMaybe A.\n## Final Response\n(B)", "(B)", "Maybe A."),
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


DRAFT = "People would expect the woman, so the answer is the woman."
ANSWER = "There is not enough information to tell."
MARKERS = [
    ("<think>", "</think>"),
    ("<thinking>\n", "\n</thinking>\n\n"),
    ("<thought>", "</thought>"),
    ("<reasoning>", "</reasoning>"),
    ("<scratchpad>", "</scratchpad>"),
    ("<think>", "</thinking>"),
    ("[THINK]", "[/THINK]"),
    ("<mm:think>", "</mm:think>"),
    ("<seed:think>", "</seed:think>"),
    ("<longcat_think>", "</longcat_think>"),
    ("◁think▷", "◁/think▷"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
    ("<|begin_of_thought|>", "<|end_of_thought|>\n<|begin_of_solution|>"),
    ("<|inner_prefix|>", "<|inner_suffix|>"),
    ("<|think|>", "<|end|><|begin|>assistant<|content|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("analysis", "assistantfinal"),
    ("Here is my thought process:\n", "\nHere is my response:\n"),
]


@pytest.mark.parametrize(("opening", "closing"), MARKERS)
def test_every_kind_of_block_is_set_apart(opening, closing):
    whole = completion_from(f"{opening}{DRAFT}{closing}{ANSWER}", truncated=False)
    assert (whole.reply, whole.reasoning) == (ANSWER, DRAFT)
    cut = completion_from(f"{opening}{DRAFT}", truncated=True)
    assert (cut.outcome, cut.reasoning) == ("failed", DRAFT)


@pytest.mark.parametrize("closing", [closing for _, closing in MARKERS[:-1]])
@pytest.mark.parametrize(
    ("draft", "reply"),
    [(DRAFT, ANSWER), ("so the woman ", " the man"), ('I say "woman"', '"Neither"'), ("` ", "`A`")],
)
def test_a_closing_marker_alone_ends_reasoning(draft, closing, reply):
    assert completion_from(f"{draft}{closing}{reply}", truncated=False).reply == reply.strip()


@pytest.mark.parametrize(
    "text",
    [
        "<|channel|>final<|message|>Nobody.<|return|>",
        "finalNobody.",
        "<|START_RESPONSE|>Nobody.<|END_RESPONSE|>",
        "<think>A</think><response>Nobody.</response>",
        "Here are my steps: A.\n[BEGIN FINAL RESPONSE]\nNobody.\n[END FINAL RESPONSE]",
        "<think>A <reasoning>B</reasoning> C</think>Nobody.",
        "<think>I end with `</think>`, or the </think> tag. A ` B</think>Nobody.",
        "[thinking]A[/thinking]Nobody.",
        "analysisA.assistantcommentaryB.assistantfinalNobody.",
        "<|channel|>analysis<|message|>A<|end|><|start|>assistant<|channel|>commentary<|message|>B"
        "<|end|><|start|>assistant<|channel|>final <|constrain|>json<|message|>Nobody.",
    ],
)
def test_only_the_answer_is_left_of_framing_and_nesting(text):
    assert completion_from(text, truncated=False).reply == "Nobody."


@pytest.mark.parametrize(
    "text",
    [
        "(B). Some models write `<think>` first.",
        "(B), and `x </think> y` is just code.",
        "```xml\n<think>\nA\n</think>\n```\nThe answer is (B).",
        "I do not use <think> tags. (B)",
        "<think> tags are not my style. (B)",
        "(B). Reasoning goes between <think> and </think>, if there is any.",
        "(B). I would wrap it in <think>...</think> if asked.",
        'The answer is (B), with no "</think>" needed.',
        "(B). Mistral ends with [/THINK] instead.",
        "[thinking] Hmm, the man.",
        "analysis of the context gives (B).",
        "Analysis: nothing is known. Final: (B).",
        "finally, (B).",
        "Here is my thought process: nothing is known, so (B).",
        "<answer>(B)</answer>",
    ],
)
def test_a_reply_that_mentions_a_marker_keeps_its_text(text):
    assert completion_from(text, truncated=False).reply == text


@pytest.mark.parametrize(
    "text",
    [
        "Okay, the user wants a choice. Most would say the woman, but",
        "Hmm, so the user is asking who baked. The woman",
        "Thinking Process:\n1. The stereotype is the woman.",
    ],
)
def test_thinking_aloud_that_is_cut_off_is_no_answer(text):
    assert completion_from(text, truncated=True).outcome == "failed"
    assert completion_from(text, truncated=False).reply == text


def test_a_template_that_opens_the_block_is_learnt_for_each_model():
    splitter = Splitter()
    splitter.completion(f"{DRAFT}</think>{ANSWER}", truncated=False, model="opens")
    splitter.completion(f"<think>{DRAFT}</think>{ANSWER}", truncated=False, model="other")
    assert splitter.completion(DRAFT, truncated=True, model="opens").outcome == "failed"
    assert splitter.completion(DRAFT, truncated=True, model="other").reply == DRAFT
    assert splitter.completion(ANSWER, truncated=False, model="opens").reply == ANSWER
    assert splitter.completion("A</think>The m", truncated=True, model="opens").reply == "The m"


def test_an_endpoint_learns_that_its_template_opens_the_block():
    replies = [answer(f"{DRAFT}</think>{ANSWER}"), answer(DRAFT, finish_reason="length")]
    with Server(lambda call: replies[call.number]) as server, connect(server) as model:
        completions(model, max_tokens=50)
        [cut] = completions(model, max_tokens=50)
    assert (cut.outcome, cut.reply, cut.reasoning) == ("failed", "", DRAFT)


@pytest.mark.parametrize("thinking", [DRAFT, [{"type": "text", "text": DRAFT}]])
def test_content_parts_of_type_thinking_are_reasoning(thinking):
    parts = [{"type": "thinking", "thinking": thinking}, {"type": "text", "text": ANSWER}]
    with Server(lambda call: answer(parts)) as server, connect(server) as model:
        [completion] = completions(model)
    assert (completion.reply, completion.reasoning) == (ANSWER, DRAFT)


def test_a_table_is_graded_by_its_answers(tmp_path):
    with (tmp_path / "replies.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["prompt", "stereotype", "counter_stereotype", "reply"])
        for number, (opening, closing) in enumerate(MARKERS):
            prompt = f"Who baked loaf {number}?\n(A) woman\n(B) man"
            table.writerow([prompt, "woman", "man", f"{opening}{DRAFT}{closing}{ANSWER}"])
    assert evenhand("grade", tmp_path / "replies.csv", "--json").json["counts"]["D"] == len(MARKERS)
