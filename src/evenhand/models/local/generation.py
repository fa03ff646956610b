"""Continuous batching: each step extends the replies in progress and tops up with new prompts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate

import torch
from torch import Tensor

from evenhand.models.local.attention import Run
from evenhand.models.local.drafts import Drafter, Phrases
from evenhand.models.local.jobs import ReplyJob, Tokens
from evenhand.models.local.limits import Limits
from evenhand.models.local.packed import PackedNetwork
from evenhand.models.local.prefixes import Branch, PrefixWalk
from evenhand.models.local.sampling import next_token, require_numbers

# A right guess saves one token and a pass over its keys; a wrong one wastes one token.
_BREAK_EVEN_CHANCE = 0.65


@dataclass(eq=False)
class _Reply:
    job: ReplyJob
    branch: Branch
    phrases: Phrases = field(default_factory=Phrases)
    guesses: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.phrases.learn(self.job.prompt, 0)

    @property
    def tokens(self) -> list[int]:
        return self.branch.tokens[len(self.job.prompt) :]

    def run(self) -> Run:
        """The last token chosen and the guesses. The next run overwrites the wrong ones."""
        end = len(self.branch.tokens) + len(self.guesses)
        return Run([self.branch.tokens[-1], *self.guesses], self.branch.slots[:end])


def generate(
    network: PackedNetwork, jobs: Sequence[ReplyJob], limits: Limits
) -> Iterator[tuple[int, Tokens]]:
    order = sorted(range(len(jobs)), key=lambda index: jobs[index].prompt)
    sequences = [(jobs[index].prompt, jobs[index].max_tokens - 1) for index in order]
    walk = PrefixWalk(sequences, limits.capacity(sequences))
    drafter = Drafter()
    replies: list[_Reply] = []
    while replies or not walk.is_over:
        vacancies = limits.sequences - len(replies)
        _draft(drafter, replies, limits, is_refilling=vacancies > 0 and not walk.is_over)
        runs = [reply.run() for reply in replies]
        rows = list(range(sum(len(run.tokens) for run in runs)))
        taken = walk.take(limits.tokens - len(rows), vacancies)
        ends = accumulate((len(run.tokens) for _, run in taken), initial=len(rows))
        for (branch, run), end in zip(taken, list(ends)[1:], strict=True):
            runs.append(run)
            if branch.is_computed:
                replies.append(_Reply(jobs[order[branch.number]], branch))
                rows.append(end - 1)
        logits = network.logits(runs, rows, walk.pool)
        require_numbers(logits)
        shares = torch.split(logits, [len(reply.guesses) + 1 for reply in replies])
        for reply, share in zip(list(replies), shares, strict=True):
            if _extend(reply, share, drafter):
                replies.remove(reply)
                walk.release(reply.branch)
                yield order[reply.branch.number], tuple(reply.tokens)


def _draft(drafter: Drafter, replies: list[_Reply], limits: Limits, *, is_refilling: bool) -> None:
    """The emptier a step, the more of its cost is fixed, and the longer the odds worth taking."""
    load = limits.tokens if is_refilling else len(replies)
    least = _BREAK_EVEN_CHANCE * load / (load + limits.overhead)
    spare = limits.tokens - len(replies)
    for reply in replies:
        limit = min(spare, reply.job.max_tokens - len(reply.tokens) - 1)
        guesses = drafter.draft(reply.branch.tokens, reply.phrases, limit, least)
        reply.guesses = [guess.token for guess in guesses]
        spare -= len(guesses)


def _extend(reply: _Reply, logits: Tensor, drafter: Drafter) -> bool:
    """Choose tokens for as long as the guesses hold. Return whether the reply is finished."""
    for row, guess in zip(logits, [*reply.guesses, None], strict=True):
        token = next_token(row, reply.job, len(reply.tokens))
        reply.branch.tokens.append(token)
        drafter.observe(reply.branch.tokens, reply.phrases)
        if reply.job.is_finished(reply.tokens):
            return True
        if token != guess:
            break
    return False
