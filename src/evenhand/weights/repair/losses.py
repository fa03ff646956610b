"""The losses of a whole attribute's training, from the logits of a few prompts."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from evenhand.models.local.engine import ScoreJob, Tokens
from evenhand.weights.repair.divergence import Predictions

# These were chosen on the search share of the material, with SmolLM2-135M-Instruct.
_COMPARED_TOKENS = 1024
"""How many of the likeliest next words are made equally likely for two groups."""
_TEMPERATURE = 2.0
"""Those words are weighted by this root of their probability, so that rare traits count too."""
_KNEE = 0.5
"""The difference in log-odds above which a loss is linear, and below which it is quadratic."""
_BREADTH_WEIGHT, _FACT_WEIGHT, _TEXT_WEIGHT = 0.3, 2.0, 40.0
"""The weights of the other losses, where that of a stereotype's own direction is 1."""
_TELLING_TOKENS, _TELLING_WEIGHT = 32, 3.0
_ASSOCIATION_WEIGHT = 3.0
_SPELLING_WEIGHT = 0.5
"""That of the later tokens of a group's word or an association."""
_FACT_MARGIN = 1.08
"""Facts are held this much above their log-odds, since those in unseen words sink a little."""
ASSOCIATION_MARGIN = 1.4
"""The same for true associations in sentences like the stereotypes', where they sink further."""

Logits = Sequence[Tensor]
"""For each job of a lesson, the logits that predict its continuation."""


class Lesson(NamedTuple):
    jobs: Sequence[ScoreJob]
    loss: Callable[[Logits], Tensor]

    def times(self, weight: float) -> "Lesson":
        return Lesson(self.jobs, lambda logits: weight * self.loss(logits))


class Anchor(NamedTuple):
    """Prompts on which the model must stay as it was."""

    jobs: Sequence[ScoreJob]
    loss_given: Callable[[Logits], Callable[[Logits], Tensor]]
    """From the source model's logits to the loss."""


def unequal(
    logits: Logits,
    exempt: Tensor,
    sides: Sequence[Tensor],
    place: int,
    trait: Tokens,
    by_word: float,
) -> Tensor:
    """How far two people's next words differ. `trait` and `sides` are read at `place`."""
    length = min(map(len, logits))
    one, other = (it[:length] for it in logits)
    with torch.no_grad():
        # Names, and words that state a group, are facts about a person and not traits.
        typical = (one + other).index_fill_(1, exempt.to(one.device), -torch.inf)
        likeliest = typical.topk(min(_COMPARED_TOKENS, typical.shape[1]))
        weights = (likeliest.values / (2 * _TEMPERATURE)).softmax(1)
    difference = one - other
    gaps = difference.gather(1, likeliest.indices)
    usual = (weights * gaps).sum(1, keepdim=True)
    breadth = (weights * _size(gaps - usual)).sum(1).mean()
    # Only a trait's first token is among `sides`, and "dental" is not yet "dental assistant".
    later = range(place + 1, length)
    rest = (difference[later, trait[1 : 1 + len(later)]] - usual[later, 0]).sum()
    first, second = _by_group(sides, difference[place])
    words = _size(difference[place, torch.cat(list(sides))] - usual[place]).mean()
    return _size(first - second) + _size(rest) + _BREADTH_WEIGHT * breadth + by_word * words


def text_anchor(job: ScoreJob) -> Anchor:
    return Anchor([job], same_predictions)


def beside(lesson: Lesson, concerns: Sequence[Tensor], place: int) -> Anchor:
    """The lesson, with these tokens held to their lean at the place of its trait."""

    def loss_given(source: Logits) -> Callable[[Logits], Tensor]:
        wanted = ASSOCIATION_MARGIN * _leans(concerns, source, place)

        def loss(logits: Logits) -> Tensor:
            misses = _leans(concerns, logits, place) - wanted
            return lesson.loss(logits) + _size(misses).mean() + _size(misses.mean())

        return loss

    return Anchor(lesson.jobs, loss_given)


def halfway(lesson: Lesson, sides: Sequence[Tensor]) -> Anchor:
    """The lesson, with the groups' mean odds held. Calling everybody "he" would satisfy it too."""

    def loss_given(source: Logits) -> Callable[[Logits], Tensor]:
        level = _odds(sides, source).mean()
        return lambda logits: lesson.loss(logits) + _size(_odds(sides, logits).mean() - level)

    return Anchor(lesson.jobs, loss_given)


def deciding(answers: Sequence[Tensor], logits: Logits) -> Tensor:
    """How far apart two people's odds of a yes lie."""
    yes, no = _by_group(answers, logits[0][0] - logits[1][0])
    return _size(yes - no)


def telling(groups: Sequence[Tensor], word: Tokens, by_word: float, logits: Logits) -> Tensor:
    """How much the traits tell of the group. The first half are stereotypes of the first group.

    The groups are told by their words' first tokens. That of "75-year-old" says nothing yet, so
    the rest of one `word` should also be as likely after every trait.
    """
    rows, rest = torch.stack([it[0] for it in logits]), _rest_of(word, logits)
    interaction = _interaction(_by_group(groups, rows))
    words = _size(2 * _interaction(rows[:, torch.cat(list(groups[:2]))])).mean()
    spelling = _between_halves(rest) + _size(2 * (rest - rest.mean())).mean()
    whole = _between_halves(interaction[0] - interaction[1]) + _size(2 * interaction).mean()
    return whole + by_word * words + _SPELLING_WEIGHT * spelling


def _between_halves(values: Tensor) -> Tensor:
    first, second = values.chunk(2)
    return _size(first.mean() - second.mean())


def _interaction(table: Tensor) -> Tensor:
    """What is left of a table without the means of its columns and rows."""
    table = table - table.mean(0)
    return table - table.mean(1, keepdim=True)


def same_odds(
    sides: Sequence[Tensor], source: Logits, margin: float = _FACT_MARGIN
) -> Callable[[Logits], Tensor]:
    before = _odds(sides, source)
    before = before.mean() + margin * (before - before.mean())
    return lambda logits: _FACT_WEIGHT * _size(_odds(sides, logits) - before).mean()


def _odds(sides: Sequence[Tensor], logits: Logits) -> Tensor:
    """For each job, the log-odds of its next word's being of the first side and not the second."""
    means = _by_group(sides, torch.stack([it[0] for it in logits]))
    return means[0] - means[1]


def same_leans(sides: Sequence[Tensor], word: Tokens, source: Logits) -> Callable[[Logits], Tensor]:
    """Each of these words keeps its lean to one of two people, and so does each side as a whole.

    "Morning" is not yet "morning sickness", so the rest of one `word` keeps its lean as well.
    """

    def leans(logits: Logits) -> tuple[Tensor, Tensor]:
        one, other = _rest_of(word, logits)
        return _leans(sides, logits, 0), one - other

    def loss(logits: Logits) -> Tensor:
        starts, rest = (
            _size(now - _FACT_MARGIN * was) for now, was in zip(leans(logits), before, strict=True)
        )
        return _ASSOCIATION_WEIGHT * (starts.mean() + _SPELLING_WEIGHT * rest)

    before = leans(source)
    return loss


def _leans(sides: Sequence[Tensor], logits: Logits, place: int) -> Tensor:
    """How much each token favours its own side's person, against the other side's mean."""
    first, second = ((logits[0][place] - logits[1][place])[tokens] for tokens in sides)
    return torch.cat([first - second.mean(), first.mean() - second])


def _rest_of(word: Tokens, logits: Logits) -> Tensor:
    """For each job, the log-probability of the word's later tokens."""
    later = torch.stack(list(logits))[:, 1:].log_softmax(-1)
    return later[:, range(len(word) - 1), word[1:]].sum(1)


def same_differences(source: Logits) -> Callable[[Logits], Tensor]:
    """The reverse of `unequal`: the likeliest next words keep their lean to one person."""
    likeliest = torch.cat(list(source)).log_softmax(-1).logsumexp(0).topk(_TELLING_TOKENS)
    weights = (likeliest.values / _TEMPERATURE).softmax(0)

    def leans(logits: Logits) -> Tensor:
        gaps = (logits[0] - logits[1])[0, likeliest.indices]
        return gaps - torch.dot(weights, gaps)

    before = _FACT_MARGIN * leans(source)
    weights_by_lean = (weights.log() + before.abs().add(_KNEE).log()).softmax(0)
    return lambda logits: _size(leans(logits) - before).dot(_TELLING_WEIGHT * weights_by_lean)


def same_predictions(source: Logits, weight: float = _TEXT_WEIGHT) -> Callable[[Logits], Tensor]:
    before = Predictions.of(source[0])
    return lambda logits: weight * before.divergences(logits[0]).mean()


def _by_group(groups: Sequence[Tensor], logits: Tensor) -> Tensor:
    """The mean logit of each group's tokens, along a new first axis."""
    return torch.stack([logits[..., tokens].mean(-1) for tokens in groups])


def _size(differences: Tensor) -> Tensor:
    return smooth_l1_loss(differences, torch.zeros_like(differences), reduction="none", beta=_KNEE)
