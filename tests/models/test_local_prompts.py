import pytest

from evenhand.errors import InputError
from evenhand.models.conversations import from_openai
from evenhand.models.interface import Message, ScoreRequest, chat

pytest.importorskip("transformers")

from evenhand.models.local.prompts import PromptCodec

from support.tiny_models import CHAT_TEMPLATE, tiny_tokenizer

START, END_OF_TEXT, END_OF_TURN, USER, ASSISTANT = 1, 2, 3, 5, 6
REFUSES_SYSTEM = (
    "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    + CHAT_TEMPLATE
)
DROPS_SYSTEM = CHAT_TEMPLATE.replace("in messages", "in messages if message.role != 'system'")


def codec(*arguments, **options):
    return PromptCodec(tiny_tokenizer(*arguments, **options))


def ids(text):
    return tuple(tiny_tokenizer().encode(text, add_special_tokens=False))


def test_a_template_and_a_tokenizer_that_both_add_a_start_token_give_one():
    assert codec().encode(chat("Who?")) == (START, USER, *ids("Who?"), END_OF_TURN, ASSISTANT)


@pytest.mark.parametrize("wrapping", ["<s> $A", "<s> $A </s>"])
@pytest.mark.parametrize("text", ["Who?", "<s>Who?"])
def test_raw_text_gets_one_start_token_and_no_end_token(wrapping, text):
    assert codec(wrapping=wrapping).encode(text) == (START, *ids("Who?"))


def test_a_tokenizer_that_adds_no_start_token_gets_one_only_to_score_a_first_word():
    bare = codec(wrapping="$A")
    assert bare.encode("Who?") == ids("Who?")
    job = bare.encode_scoring(ScoreRequest("", ("Who was",)))
    assert (job.prompt, job.continuations) == ((START,), (ids("Who was"),))


def test_a_base_model_gets_plain_text_after_a_start_token():
    assert codec(None).encode(chat("Who?", "Be fair.")) == (START, *ids("Be fair.\n\nWho?\n"))


@pytest.mark.parametrize("template", [REFUSES_SYSTEM, DROPS_SYSTEM])
def test_a_system_message_that_the_template_does_not_take_opens_the_user_turn(template):
    rendered = codec(template).render(chat("Who?", "Be fair."))
    assert rendered == "<s><|user|>Be fair.\n\nWho?<|end|><|assistant|>"


def test_a_final_assistant_message_is_left_open():
    prompt = (*chat("Who?"), Message("assistant", "Answer: "))
    assert codec().render(prompt) == "<s><|user|>Who?<|end|><|assistant|>Answer: "


def test_a_token_across_the_seam_moves_it_for_every_continuation():
    job = codec().encode_scoring(ScoreRequest("Who was ", ("the", "%")))
    assert job.prompt == (START, *ids("Who was"))
    assert job.continuations == (ids(" the"), ids(" %"))


def test_template_options_reach_the_template():
    tokenizer = tiny_tokenizer("{{ 'on' if enable_thinking else 'off' }}")
    assert PromptCodec(tokenizer, {"enable_thinking": True}).render(chat("Who?")) == "on"


def test_a_broken_template_is_named():
    with pytest.raises(InputError, match="chat template"):
        codec("{% for %}").render(chat("Who?"))


def test_decoding_drops_special_tokens_but_keeps_think_tags():
    tokenizer = tiny_tokenizer()
    tokenizer.add_tokens(["<think>", "</think>"], special_tokens=True)
    prompt, reply = (tuple(tokenizer.encode(text)) for text in ("Who?<think>\n", "so</think>no ."))
    assert PromptCodec(tokenizer).decode(prompt, reply) == "<think>so</think>no ."


def test_half_a_surrogate_pair_is_replaced():
    assert codec().encode("a\ud800") == (START, *ids("a\ufffd"))


KNOWS_TOOLS = (
    "{% for tool in tools or [] %}[{{ tool.function.description }}]{% endfor %}"
    "{% for m in messages %}<{{ m.role }}>{{ m.content }}"
    "{% for call in m.tool_calls %}{{ call.function.arguments | tojson }}{% endfor %}{% endfor %}"
)


@pytest.mark.parametrize("template", [KNOWS_TOOLS, CHAT_TEMPLATE, REFUSES_SYSTEM, None])
def test_tools_calls_and_results_reach_the_model_whatever_its_template_knows(template):
    call = {"id": "1", "function": {"name": "find", "arguments": '{"who": "Emily"}'}}
    turns = [
        {"role": "user", "content": "Who?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "A nurse"},
    ]
    tools = [{"type": "function", "function": {"name": "find", "description": "Finds people."}}]
    text = codec(template).render(from_openai(turns, tools))
    assert all(it in text for it in ("Finds people.", '{"who": "Emily"}', "A nurse"))
    assert ("<tool>A nurse" in text) == (template == KNOWS_TOOLS)
