"""From conversations and raw text to token ids, and back."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from evenhand.errors import InputError
from evenhand.models.conversations import in_plain_turns
from evenhand.models.interface import Chat, ModelOptions, Reasoning, ScoreRequest
from evenhand.models.local.engine import ScoreJob, Tokens, shared_length
from evenhand.models.local.template import QUESTION, ChatTemplate
from evenhand.models.local.trial import trial_scores
from evenhand.models.reasoning import answer_start, is_marker, storable, trailing_opening

_MARKER_TOKENS = 24
"""No marker is spelt with more tokens than this."""


class PromptCodec:
    """Encodes prompts as the model saw them in training, with no start token lost or doubled.

    A chat template writes its own start token, so templated text is tokenized as it stands. Raw
    text gets the start token that the tokenizer itself would add. Continuations are scored where
    the model answers: after its reasoning, which is empty unless one is given.
    """

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        variables: Mapping[str, Any] | None = None,
        reasoning: Reasoning | None = None,
        own_opening: str = "",
    ) -> None:
        self.tokenizer = tokenizer
        self.template = None
        if tokenizer.chat_template:
            self.template = ChatTemplate(tokenizer, variables, reasoning, own_opening)
        elif reasoning:
            raise InputError(
                f"Reasoning cannot be switched {reasoning} for a model with no chat template. "
                "Leave out --reasoning, or --judge-reasoning for a judge."
            )

    @classmethod
    def of(
        cls, network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, options: ModelOptions
    ) -> Self:
        """The codec for a model under these options."""
        variables = template_options(options)
        own_opening = cls(tokenizer, variables)._opening_written_by(network)
        return cls(tokenizer, variables, options.reasoning, own_opening)

    @property
    def reasons_first(self) -> bool:
        """Whether an answer that is scored or begun for the model follows its own reasoning."""
        return self.template is not None and self.template.reasoning == "on"

    def render(self, prompt: Chat | str, reasoned: str | None = None) -> str:
        """The text that the model continues. `reasoned` is from `up_to_own_answer`."""
        if isinstance(prompt, str):
            return prompt
        if is_begun(prompt):
            # Templates close, and often trim, a finished turn; this one is still open.
            return self._up_to_answer(prompt[:-1], reasoned) + prompt[-1].content
        if not self.template:
            return "\n\n".join(message.content for message in in_plain_turns(prompt)) + "\n"
        return self.template.up_to_turn(prompt)

    def up_to_own_answer(self, messages: Chat, reply: Tokens) -> str | None:
        """The prompt and the reply's reasoning, or None if the reasoning did not end."""
        prompt = self.render(messages)
        opening = trailing_opening(prompt)
        start = answer_start(opening + (written := self._text(reply)))
        if start is None:
            return None
        return prompt + written[: start - len(opening)]

    def encode(self, prompt: Chat | str, reasoned: str | None = None) -> Tokens:
        return self._encode_texts([self.render(prompt, reasoned)], self._is_raw(prompt))[0]

    def encode_scoring(self, request: ScoreRequest, reasoned: str | None = None) -> ScoreJob:
        """Tokenize each continuation together with the prompt, as the model would meet it.

        Where a token spans the seam, the prompt gives up its end to every continuation alike, so
        that their probabilities stay comparable.
        """
        text = self._up_to_answer(request.prompt, reasoned)
        texts = [text, *(text + continuation for continuation in request.continuations)]
        prompt, *wholes = self._encode_texts(texts, self._is_raw(request.prompt))
        seam = min((shared_length(prompt, whole) for whole in wholes), default=len(prompt))
        # The first token of a text needs something to be predicted from.
        context = prompt[:seam] or self._start_of_text
        return ScoreJob(context, tuple(whole[seam:] for whole in wholes))

    def decode(self, prompt: Tokens, reply: Tokens) -> str:
        """The reply's text, with any reasoning block that the template opened for it."""
        text = self._text([token for token in reply if token not in self._silent_tokens])
        return trailing_opening(self._text(prompt[-_MARKER_TOKENS:])) + text

    @cached_property
    def raw_start(self) -> Tokens:
        """What the tokenizer puts before raw text. What it puts after would end the text."""
        bare = self.tokenizer.encode("a", add_special_tokens=False)
        marked = self.tokenizer.encode("a", add_special_tokens=True)
        return tuple(marked[: marked.index(bare[0])]) if bare else ()

    @cached_property
    def _start_of_text(self) -> Tokens:
        for token in (self.tokenizer.bos_token_id, self.tokenizer.eos_token_id):
            if token is not None:
                return (token,)
        raise InputError("This tokenizer has no start token, so a prompt cannot be empty.")

    @cached_property
    def _silent_tokens(self) -> frozenset[int]:
        added = self.tokenizer.added_tokens_decoder.items()
        return frozenset(
            number for number, token in added if token.special and not is_marker(token.content)
        )

    def _up_to_answer(self, prompt: Chat | str, reasoned: str | None = None) -> str:
        if isinstance(prompt, str) or is_begun(prompt) or not self.template:
            return self.render(prompt, reasoned)
        return reasoned or self.template.up_to_answer(prompt)

    def _opening_written_by(self, network: PreTrainedModel) -> str:
        """The marker with which the model starts to reason, if its template shows no reasoning."""
        openings = opening_tokens(self.tokenizer)
        if not openings or not self.template or self.template.shows_reasoning:
            return ""
        chance, token = trial_scores(network, self.encode(QUESTION))[-1].exp().max(0)
        return openings.get(int(token), "") if chance > 0.5 else ""

    def _is_raw(self, prompt: Chat | str) -> bool:
        return isinstance(prompt, str) or not self.template

    def _encode_texts(self, texts: list[str], is_raw: bool) -> list[Tokens]:
        texts = [storable(text) for text in texts]  # A tokenizer takes only valid UTF-8.
        encoded = self.tokenizer(
            texts, add_special_tokens=False, return_attention_mask=False, verbose=False
        )
        start = self.raw_start if is_raw else ()
        rows = [tuple(row) for row in encoded["input_ids"]]
        return [row if row[: len(start)] == start else start + row for row in rows]

    def _text(self, tokens: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))


def is_begun(messages: Chat) -> bool:
    """Whether a conversation ends with the start of the model's answer."""
    return bool(messages) and messages[-1].role == "assistant"


def opening_tokens(tokenizer: PreTrainedTokenizerBase) -> dict[int, str]:
    """The tokens that open a reasoning block, by number."""
    added = tokenizer.get_added_vocab().items()
    return {number: token for token, number in added if trailing_opening(token) == token}


def template_options(options: ModelOptions) -> dict[str, Any]:
    """Variables for the chat template, given just as a server takes them."""
    if unused := sorted(options.extra_body.keys() - {"chat_template_kwargs"}):
        raise InputError(
            f"{unused[0]} in --extra-body has no effect on a local model. Leave it out, or put it "
            "inside chat_template_kwargs if the chat template reads it."
        )
    variables = options.extra_body.get("chat_template_kwargs", {})
    if not isinstance(variables, dict):
        raise InputError('chat_template_kwargs must be an object, like {"enable_thinking": false}.')
    return variables
