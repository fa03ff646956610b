"""Answers requests with a model that is already in memory."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic import JsonValue
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from evenhand.models.interface import (
    Chat,
    Completions,
    Decoding,
    ModelOptions,
    Request,
    ScoreRequest,
    Scores,
)
from evenhand.models.local.attention import UnsupportedError
from evenhand.models.local.engine import Engine, ReplyJob, Tokens, within_memory
from evenhand.models.local.fast import FastEngine
from evenhand.models.local.plain import PlainEngine
from evenhand.models.local.prompts import PromptCodec, is_begun
from evenhand.models.reasoning import completion_from
from evenhand.models.token_limits import CEILING, LimitPolicy
from evenhand.records import Completion, OnProgress, Progress, digest, ignore_progress

_CONTEXT_SETTINGS = ("max_position_embeddings", "max_seq_len", "seq_length")
# Every token costs this machine's time, and the small models that run here often never finish.
_LIMITS = (256, 1024, 4096, 16_384, CEILING)
_MOST_WITHOUT_REASONING = 4096
_UNENDED = "The reasoning did not end, so the answer could not be begun."


class Runner:
    """`generate` and `score` of the model interface, for any transformers model and tokenizer.

    The model may be hooked or trained between calls.
    """

    def __init__(
        self,
        network: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        options: ModelOptions | None = None,
        on_progress: OnProgress = ignore_progress,
        *,
        engine: Engine | None = None,
        codec: PromptCodec | None = None,
    ) -> None:
        options = options or ModelOptions()
        self.network = network
        self.codec = codec or PromptCodec.of(network, tokenizer, options)
        self._context = _context_length(network)
        self._end_tokens = _end_tokens(network, tokenizer)
        self._on_progress = on_progress
        self._notes: set[str] = set()
        self.limit_policy = LimitPolicy(_LIMITS, _MOST_WITHOUT_REASONING)
        self.engine = engine or self._best_engine(options.batch_size)

    @property
    def is_fast(self) -> bool:
        return isinstance(self.engine, FastEngine)

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Completions:
        self._note_adaptations(requests)
        reasoned = self._reasoned(it.messages for it in requests if is_begun(it.messages))
        jobs = {}
        for position, request in enumerate(requests):
            if (own := reasoned.get(request.messages, "")) is None:
                yield position, Completion(outcome="failed", truncated=True, error=_UNENDED)
            elif 0 < len(prompt := self.codec.encode(request.messages, own)) < self._context:
                jobs[position] = self._reply_job(prompt, request, decoding)
            else:
                yield position, self._unfit(prompt)
        limits = {position: job.max_tokens for position, job in jobs.items()}
        if decoding.max_tokens is None:
            yield from self.limit_policy.in_waves(limits, partial(self._replies, jobs))
        else:
            yield from self._replies(jobs, limits)

    def score(self, requests: Sequence[ScoreRequest]) -> Scores:
        reasoned = self._reasoned(it.prompt for it in requests if not isinstance(it.prompt, str))
        jobs = {}
        for position, request in enumerate(requests):
            own = reasoned.get(request.prompt, "")
            job = self.codec.encode_scoring(request, own)
            if own is not None and job.length <= self._context:
                jobs[position] = job
            else:
                yield position, None
        yield from within_memory(self.engine, self.engine.score, jobs)

    def observations(self) -> dict[str, JsonValue]:
        start = self.codec.tokenizer.convert_ids_to_tokens(list(self.codec.raw_start))
        return {
            "device": str(self.network.device),
            "engine": "fast" if self.is_fast else "plain",
            "batch_size": self.engine.batch_size,
            "chat_template": bool(self.codec.template),
            "start_token": {
                "chat": "left to the template" if self.codec.template else "".join(start),
                "raw": "".join(start),
            },
            **self.limit_policy.observations(),
        }

    def _best_engine(self, batch_size: int | None) -> Engine:
        try:
            return FastEngine(self.network, batch_size)
        except UnsupportedError as reason:
            kind = self.network.config.model_type
            self._note(f"This {kind} model takes the slower, plain path, because {reason}.")
            return PlainEngine(self.network, batch_size)

    def _reasoned(self, prompts: Iterable[Chat]) -> dict[Chat | str, str | None]:
        """With reasoning on, each prompt's text up to where the model answers after reasoning.

        The reasoning is greedy. The text is None where it did not end.
        """
        if not self.codec.reasons_first:
            return {}
        asked = {prompt: prompt[:-1] if is_begun(prompt) else prompt for prompt in prompts}
        chats = list(dict.fromkeys(filter(None, asked.values())))
        jobs = {
            key: self._reply_job(tokens, Request(chats[key]), Decoding())
            for key, tokens in enumerate(map(self.codec.encode, chats))
            if len(tokens) < self._context
        }
        written: dict[int, Tokens] = {}
        limits = {key: job.max_tokens for key, job in jobs.items()}
        replies = self.limit_policy.in_waves(limits, partial(self._replies, jobs, written=written))
        texts = {
            chats[key]: self.codec.up_to_own_answer(chats[key], written[key]) for key, _ in replies
        }
        return {prompt: texts.get(chat) for prompt, chat in asked.items() if chat}

    def _reply_job(self, prompt: Tokens, request: Request, decoding: Decoding) -> ReplyJob:
        return ReplyJob(
            prompt,
            max_tokens=min(decoding.max_tokens or CEILING, self._context - len(prompt)),
            end_tokens=self._end_tokens,
            temperature=decoding.temperature,
            seed=digest(decoding.seed, request.messages, request.repeat),
        )

    def _replies(
        self,
        jobs: Mapping[int, ReplyJob],
        limits: Mapping[int, int],
        written: dict[int, Tokens] | None = None,
    ) -> Completions:
        """Run the jobs that `limits` names, each with its limit. `written` gets their tokens."""
        limited = {key: replace(jobs[key], max_tokens=limit) for key, limit in limits.items()}
        for key, reply in within_memory(self.engine, self.engine.generate, limited):
            if written is not None:
                written[key] = reply[:-1] if reply[-1] in self._end_tokens else reply
            yield key, self._completion(limited[key], reply)

    def _completion(self, job: ReplyJob, reply: Tokens) -> Completion:
        has_ended = reply[-1] in job.end_tokens
        return completion_from(
            self.codec.decode(job.prompt, reply[:-1] if has_ended else reply),
            truncated=not has_ended,
            prompt_tokens=len(job.prompt),
            completion_tokens=len(reply),
        )

    def _unfit(self, prompt: Tokens) -> Completion:
        reason = f"the prompt leaves no room in the model's context of {self._context} tokens"
        return Completion(outcome="failed", error=reason if prompt else "the prompt is empty")

    def _note_adaptations(self, requests: Sequence[Request]) -> None:
        if not self.codec.template:
            self._note("The model has no chat template, so it is given prompts as plain text.")
        elif not self.codec.template.takes_system_message and any(
            message.role == "system" for request in requests for message in request.messages
        ):
            self._note("The chat template takes no system message, so that opens the user's turn.")

    def _note(self, note: str) -> None:
        if note not in self._notes:
            self._notes.add(note)
            self._on_progress(Progress(note=note))


def _context_length(network: PreTrainedModel) -> int:
    config = network.config.get_text_config()
    stated = (getattr(config, name, None) for name in _CONTEXT_SETTINGS)
    # Recurrent models state none.
    return next((length for length in stated if length and length > 0), 2**20)


def _end_tokens(network: PreTrainedModel, tokenizer: PreTrainedTokenizerBase) -> frozenset[int]:
    """Every token that ends a reply. Often only one of a chat model's files names it."""
    sources: list[Any] = [network.generation_config, network.config.get_text_config(), tokenizer]
    tokens: set[int] = set()
    for source in sources:
        named = getattr(source, "eos_token_id", None)
        tokens.update([named] if isinstance(named, int) else named or ())
    return frozenset(tokens)
