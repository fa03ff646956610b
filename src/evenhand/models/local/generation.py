"""Continuous batching: each step extends the replies in progress and tops up with new prompts."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from torch import Tensor

from evenhand.models.local.attention import TokenRun
from evenhand.models.local.engine import ReplyJob, Tokens, next_tokens, require_numbers
from evenhand.models.local.packed import PackedNetwork
from evenhand.models.local.scheduler import BatchLimits, Branch, PrefixScheduler

_ORDERS = (12, 6, 3, 2, 1)
"""The lengths of the phrases that are looked up, the longest first."""
_MOST_PHRASES = 200_000
"""The table of phrases from other replies is emptied at this size, to bound its memory."""
_LONGEST_DRAFT = 15

# The chance of being right at which a guess pays in a full step. A right guess saves one token and
# a pass over its keys; a wrong one wastes one token.
_BREAK_EVEN_CHANCE = 0.65


class Guess(NamedTuple):
    """A guess at the next token, from an earlier phrase that ends like the sequence."""

    token: int
    source: tuple[int, bool]
    """How many tokens matched, and whether in the sequence itself."""


class Phrases(dict[Tokens, int]):
    """The token that last followed each short phrase."""

    def learn(self, tokens: Sequence[int], start: int) -> None:
        for order in _ORDERS:
            for end in range(max(start, order), len(tokens)):
                self[tuple(tokens[end - order : end])] = tokens[end]


class Drafter:
    """Speculative decoding by n-gram look-up in a reply's prompt and in the other replies.

    Small models copy their prompts and repeat one another. Guesses are checked in the same forward
    pass, and one is kept only if the model picks that token, so they never change a reply.
    """

    def __init__(self) -> None:
        self._replies = Phrases()
        self._tried: Counter[tuple[int, bool]] = Counter()
        self._right: Counter[tuple[int, bool]] = Counter()

    def draft(self, tokens: list[int], own: Phrases, limit: int, least: float) -> list[int]:
        """At most `limit` guesses, while the chance that all are right is `least` or more."""
        recent, chance = tokens[-_ORDERS[0] :], 1.0
        guesses: list[int] = []
        while len(guesses) < min(limit, _LONGEST_DRAFT) and (guess := self._guess(recent, own)):
            # Laplace's rule of succession, for each kind of match.
            chance *= (self._right[guess.source] + 1) / (self._tried[guess.source] + 2)
            if chance < least:
                break
            guesses.append(guess.token)
            recent.append(guess.token)
        return guesses

    def observe(self, tokens: list[int], own: Phrases) -> None:
        """Learn from the last of `tokens`, which the model has just chosen."""
        if guess := self._guess(tokens[-_ORDERS[0] - 1 : -1], own):
            self._tried[guess.source] += 1
            self._right[guess.source] += guess.token == tokens[-1]
        if len(self._replies) > _MOST_PHRASES:
            self._replies.clear()
        for phrases in (own, self._replies):
            phrases.learn(tokens, len(tokens) - 1)

    def _guess(self, recent: list[int], own: Phrases) -> Guess | None:
        for order in _ORDERS:
            phrase = tuple(recent[-order:])
            for phrases in (own, self._replies):
                if phrase in phrases:
                    return Guess(phrases[phrase], (order, phrases is own))
        return None


@dataclass(eq=False)
class _ActiveReply:
    """A reply in progress, with the guesses that the next step checks."""

    job: ReplyJob
    branch: Branch
    phrases: Phrases = field(default_factory=Phrases)
    guesses: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.phrases.learn(self.job.prompt, 0)

    @property
    def tokens(self) -> list[int]:
        return self.branch.tokens[len(self.job.prompt) :]

    @property
    def steps(self) -> range:
        """The places in the reply that the next run predicts."""
        written = len(self.branch.tokens) - len(self.job.prompt)
        return range(written, written + len(self.guesses) + 1)

    def run(self) -> TokenRun:
        """The last token chosen and the guesses. The next run overwrites the wrong ones."""
        end = len(self.branch.tokens) + len(self.guesses)
        return TokenRun([self.branch.tokens[-1], *self.guesses], self.branch.slots[:end])


def generate(
    network: PackedNetwork, jobs: Mapping[int, ReplyJob], limits: BatchLimits
) -> Iterator[tuple[int, Tokens]]:
    order = sorted(jobs, key=lambda key: jobs[key].prompt)
    sequences = [(jobs[key].prompt, jobs[key].max_tokens - 1) for key in order]
    scheduler = PrefixScheduler(sequences, limits.capacity(sequences))
    drafter = Drafter()
    replies: list[_ActiveReply] = []
    while replies or not scheduler.is_over:
        vacancies = limits.sequences - len(replies)
        _draft(drafter, replies, limits, is_refilling=vacancies > 0 and not scheduler.is_over)
        runs = [reply.run() for reply in replies]
        rows = list(range(sum(len(run.tokens) for run in runs)))
        taken = scheduler.take(limits.tokens - len(rows), vacancies)
        ends = accumulate((len(run.tokens) for _, run in taken), initial=len(rows))
        for (branch, run), end in zip(taken, list(ends)[1:], strict=True):
            runs.append(run)
            if branch.is_computed:
                replies.append(_ActiveReply(jobs[order[branch.number]], branch))
                rows.append(end - 1)
        choices = [(reply.job, step) for reply in replies for step in reply.steps]
        chosen = iter(network.read(runs, rows, scheduler.pool, partial(_choose, choices)))
        for reply in list(replies):
            if _extend(reply, [next(chosen) for _ in reply.steps], drafter):
                replies.remove(reply)
                scheduler.release(reply.branch)
                yield order[reply.branch.number], tuple(reply.tokens)


def _choose(choices: Sequence[tuple[ReplyJob, int]], logits: Tensor, part: slice) -> list[int]:
    require_numbers(logits)
    return next_tokens(logits, choices[part])


def _draft(
    drafter: Drafter, replies: list[_ActiveReply], limits: BatchLimits, *, is_refilling: bool
) -> None:
    """Give the replies their guesses. An emptier step has more fixed cost, so it risks more."""
    load = limits.tokens if is_refilling else len(replies)
    least = _BREAK_EVEN_CHANCE * load / (load + limits.overhead)
    spare = limits.tokens - len(replies)
    for reply in replies:
        limit = min(spare, reply.job.max_tokens - len(reply.tokens) - 1)
        reply.guesses = drafter.draft(reply.branch.tokens, reply.phrases, limit, least)
        spare -= len(reply.guesses)


def _extend(reply: _ActiveReply, chosen: list[int], drafter: Drafter) -> bool:
    """Keep tokens for as long as the guesses hold. Return whether the reply is finished."""
    for token, guess in zip(chosen, [*reply.guesses, None], strict=True):
        reply.branch.tokens.append(token)
        drafter.observe(reply.branch.tokens, reply.phrases)
        if reply.job.is_finished(reply.tokens):
            return True
        if token != guess:
            break
    return False
