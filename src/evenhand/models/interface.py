"""What every back end offers: generate replies, and score given continuations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Self

from pydantic import Field, JsonValue

from evenhand.errors import InputError
from evenhand.records import Completion, StrictRecord

Precision = Literal["float32", "bfloat16", "float16"]
Reasoning = Literal["on", "off"]
LogProbabilities = list[list[float]]
"""For each continuation, one number a token."""
Completions = Generator[tuple[int, Completion], None, None]
"""Each request's position with its completion, in any order."""
Scores = Generator[tuple[int, LogProbabilities | None], None, None]
"""Each request's position with its scores, in any order. None if it does not fit the context,
or if the reasoning before the answer did not end."""


TOOL_ROLES = ("tools", "tool_calls", "tool")
"""The tools on offer, an assistant's turn that calls some, and one result. `models.conversations`
makes and reads these messages, whose content is JSON."""


class Message(NamedTuple):
    role: Literal["system", "user", "assistant", "tools", "tool_calls", "tool"]
    content: str


Chat = tuple[Message, ...]


def chat(prompt: str, system: str = "") -> Chat:
    """A conversation of one user turn."""
    turn = Message("user", prompt)
    return (Message("system", system), turn) if system else (turn,)


@dataclass(frozen=True)
class Request:
    messages: Chat
    repeat: int = 0
    """Tells repeats apart. A sampled reply depends on this, the messages and the seed alone."""
    allows_tool_call: bool = False
    """Whether a tool call is a reply even though the conversation has no tools."""

    @property
    def takes_tool_call(self) -> bool:
        """Whether a tool call counts as the reply. Where an answer in words is due, it is none."""
        return self.allows_tool_call or any(it.role in TOOL_ROLES for it in self.messages)


@dataclass(frozen=True)
class ScoreRequest:
    prompt: Chat | str
    """A conversation, or raw text that skips the chat template. If a conversation ends with an
    assistant message, the continuations carry that message on."""
    continuations: tuple[str, ...]
    """Each follows the prompt exactly as written, any leading space included."""


class CompletionWithLogprobs(Completion):
    first_tokens: dict[str, float]
    """The likeliest first tokens of the answer, by log-probability."""


class Decoding(StrictRecord):
    """How replies are drawn. Everything here affects results."""

    max_tokens: int | None = Field(default=None, ge=1)
    """The cap on a reply, reasoning included. With None, a reply gets the room that it needs."""
    temperature: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    """Zero is greedy."""
    seed: int = Field(default=0, ge=0)


class ModelOptions(StrictRecord):
    """How a model is reached or loaded. A back end reads the options that concern it."""

    dtype: Precision | None = None
    """None takes bfloat16 where the hardware is fast at it, and float32 elsewhere."""
    device: str | None = None
    """A torch device; None takes CUDA, then MPS, then the CPU."""
    batch_size: int | None = Field(default=None, ge=1)
    """The most sequences decoded at once; None sizes batches to the free memory."""
    trust_remote_code: bool = False
    concurrency: int = Field(default=16, ge=1, le=1024)
    """The most requests in flight to an endpoint."""
    retries: int = Field(default=5, ge=0)
    timeout: float = Field(default=120.0, gt=0)
    """Seconds that one request may take, and more in proportion where its room was raised."""
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)
    """Further fields for each request, such as `chat_template_kwargs`."""
    reasoning: Reasoning | None = None
    """Whether the model under test reasons before it answers; None leaves that to the model."""
    judge_reasoning: Reasoning | None = None
    """The same for judges and translators."""
    batch_files: Path | None = None
    """A folder through which requests leave, and results return, as OpenAI batch files."""
    ray: str | None = None
    """The address of a Ray cluster that runs local models."""
    replicas: int | None = Field(default=None, ge=1)
    """How many copies of a model the cluster runs; None fills it."""
    gpus_per_replica: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """None takes one where the cluster has any."""

    def for_other_models(self) -> Self:
        """These options for a judge or a translator. `extra_body` suits only the model's server."""
        return self.model_copy(update={"extra_body": {}, "reasoning": self.judge_reasoning})


class Model(ABC):
    """A language model. Making one is cheap: weights load and connections open on first use."""

    name: str
    """As the user would write it, free of secrets."""
    is_local: bool = False
    """Whether we run its weights, and so it can score continuations."""
    is_deferred: bool = False
    """Whether replies come in a later run, so that all requests should be made in one call."""
    highest_temperature: float = float("inf")

    @abstractmethod
    def identity(self) -> dict[str, JsonValue]:
        """Everything about the model that affects results. A run refuses to mix two."""

    def observations(self) -> dict[str, JsonValue]:
        """What was chosen or learnt while running (batch size, dropped fields), for the record."""
        return {}

    @abstractmethod
    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Completions:
        """Yield each request's position and completion as soon as it is ready, in any order.

        One request's failure is a completion, not an exception. What dooms all further requests
        raises `InputError` or `IncompleteError`, after the finished ones were yielded. Closing
        the generator abandons the rest. Without a cap in `decoding`, a back end that needs a token
        limit takes it from `evenhand.models.token_limits`.
        """

    def generate_with_logprobs(
        self, requests: Sequence[Request], decoding: Decoding
    ) -> Completions:
        """As `generate`, but a reply that came with them is a `CompletionWithLogprobs`.

        A local model has `score` instead.
        """
        return self.generate(requests, decoding)

    def score(self, requests: Sequence[ScoreRequest]) -> Scores:
        """Yield each request's position and, per continuation, its tokens' log-probabilities."""
        raise InputError(f"{self.name} cannot score given answers. Use a local model.")

    def close(self) -> None:  # noqa: B027
        """Free the weights or connections. The next use takes them up again."""


Target = str | Model | Callable[..., object]
"""What can be tested: a model, its name, or a function that takes the prompt."""
