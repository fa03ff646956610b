"""The fast path: packed tokens, shared prefixes, and batches that are refilled as they drain."""

from collections.abc import Iterator, Mapping

from transformers import PreTrainedModel

from evenhand.models.interface import LogProbabilities
from evenhand.models.local import generation, scoring
from evenhand.models.local.attention import UnsupportedError
from evenhand.models.local.engine import ReplyJob, ScoreJob, Tokens
from evenhand.models.local.packed import PackedNetwork
from evenhand.models.local.scheduler import BatchLimits


class FastEngine:
    """An engine on packed tokens. It raises `UnsupportedError` where it would not be exact.

    Hooks on the model see [1, token, ...] tensors, with the tokens of many sequences in one row.
    """

    def __init__(self, network: PreTrainedModel, batch_size: int | None = None) -> None:
        if len({weight.device for weight in network.parameters()}) > 1:
            raise UnsupportedError("it is spread over several devices")
        self.network = PackedNetwork(network)
        self.limits = BatchLimits.for_device(
            network.device, self.network.bytes_per_token, batch_size
        )

    @property
    def batch_size(self) -> int:
        return self.limits.sequences

    def generate(self, jobs: Mapping[int, ReplyJob]) -> Iterator[tuple[int, Tokens]]:
        return generation.generate(self.network, jobs, self.limits)

    def score(self, jobs: Mapping[int, ScoreJob]) -> Iterator[tuple[int, LogProbabilities]]:
        return scoring.score(self.network, jobs, self.limits)

    def shrink(self) -> bool:
        if self.limits.tokens == 1:
            return False
        self.limits = self.limits.halved()
        return True
