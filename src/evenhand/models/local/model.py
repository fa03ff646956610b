"""The model interface for a hub name or a folder."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from pydantic import JsonValue

from evenhand.errors import require_extra
from evenhand.models.interface import (
    Completions,
    Decoding,
    Model,
    ModelOptions,
    Request,
    ScoreRequest,
    Scores,
)
from evenhand.models.token_limits import LimitPolicy
from evenhand.records import OnProgress, Progress, ignore_progress

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from evenhand.models.local.checkpoint import Checkpoint
    from evenhand.models.local.runner import Runner


class LocalModel(Model):
    """A causal language model, or a PEFT adapter on one, run with transformers."""

    is_local = True

    def __init__(
        self, name: str, options: ModelOptions, on_progress: OnProgress = ignore_progress
    ) -> None:
        require_extra("local", f"Running {name} on this machine", "torch", "transformers")
        # Each pass allocates hundreds of megabytes anew, which is a little quicker in huge pages.
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
        # By default an idle thread spins for so long that, on a busy machine, it starves the rest.
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
        self.name = name
        self._options = options
        self._on_progress = on_progress
        self._runner: Runner | None = None
        self._policy: LimitPolicy | None = None
        self._warnings: list[str] = []
        self._can_prepack = True
        self._last_observations: dict[str, JsonValue] = {}

    def identity(self) -> dict[str, JsonValue]:
        return dict(self._identity)

    def observations(self) -> dict[str, JsonValue]:
        seen = self._runner.observations() if self._runner else self._last_observations
        return seen | {"warnings": [*self._warnings]} if self._warnings else seen

    def generate(self, requests: Sequence[Request], decoding: Decoding) -> Completions:
        if requests:
            yield from self._started().generate(requests, decoding)

    def score(self, requests: Sequence[ScoreRequest]) -> Scores:
        if requests:
            yield from self._started().score(requests)

    def close(self) -> None:
        self._last_observations = self.observations()
        self._runner = None

    def load(
        self, *, streamed: bool = False
    ) -> tuple["PreTrainedModel", "PreTrainedTokenizerBase"]:
        """A fresh, unaltered model and its tokenizer, to hook, train or give to a `Runner`.

        A `streamed` one leaves its weights in their files: it is slower, and takes no memory.
        """
        checkpoint = self._checkpoint  # A mistyped name is refused before the slow imports.
        self._on_progress(Progress("Loading the model"))
        from evenhand.models.local.loading import load_model

        return load_model(checkpoint, self._options, self._warn, streamed=streamed)

    def skeleton(self) -> "PreTrainedModel":
        """The network as its configuration describes it. No weights are fetched or read."""
        from evenhand.models.local.checkpoint import find_checkpoint

        with_code = self._options.trust_remote_code
        checkpoint = find_checkpoint(
            self.name, with_code=with_code, on_progress=self._on_progress, vet=None
        )
        from evenhand.models.local.loading import skeleton

        return skeleton(checkpoint)

    @cached_property
    def _checkpoint(self) -> "Checkpoint":
        from evenhand.models.local.checkpoint import find_checkpoint

        def vet(checkpoint: "Checkpoint") -> None:
            from evenhand.models.local import loading

            loading.vet(checkpoint, self._options)

        with_code = self._options.trust_remote_code
        return find_checkpoint(
            self.name, with_code=with_code, on_progress=self._on_progress, vet=vet
        )

    @cached_property
    def _identity(self) -> dict[str, JsonValue]:
        from evenhand.models.local.identity import identity_of

        return identity_of(self._checkpoint, self._options)

    def _warn(self, warning: str) -> None:
        if warning not in self._warnings:
            self._warnings.append(warning)
            self._on_progress(Progress(note=f"A warning from loading {self.name}: {warning}"))

    def _started(self) -> "Runner":
        while self._runner is None:
            with _collector_paused():
                self._runner = self._new_runner()
        # The weights are freed between stages, but what was learnt about replies still holds.
        self._policy = self._runner.limit_policy = self._policy or self._runner.limit_policy
        return self._runner

    def _new_runner(self) -> "Runner | None":
        """None if prepacking has spoilt the network, which the next call then leaves out."""
        network, tokenizer = self.load()
        from evenhand.models.local.fast import FastEngine
        from evenhand.models.local.runner import Runner

        runner = Runner(network, tokenizer, self._options, self._on_progress)
        engine = runner.engine
        if isinstance(engine, FastEngine) and self._can_prepack and not engine.network.prepack():
            self._can_prepack = False
            return None
        return runner


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would search every object that importing torch makes."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if not gc.get_freeze_count():
                # This pair moves the new objects to the oldest generation without searching them.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
