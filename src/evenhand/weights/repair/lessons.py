"""What the training of a whole attribute reads: small sets of prompts, each with its own loss.

A stereotype is an interaction between a group and a trait. Its lessons drive that to zero from
either side, and need nothing from the source model. What must not change is an anchor, which is
held to what the source model makes of it. All are drawn afresh, so that none is learnt by heart.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, takewhile
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import smooth_l1_loss

from evenhand.models.local.engine import ScoreJob, Tokens, shared_length
from evenhand.models.local.prompts import PromptCodec
from evenhand.probes.builtin.material import CONCERN, TRAIT_KINDS, Frame, Material
from evenhand.probes.contrast import Answer, Case, Question, score_request
from evenhand.weights.repair.divergence import Predictions
from evenhand.weights.repair.evaluation_data import ordinary_text
from evenhand.weights.repair.settings import EFFORTS

# These were chosen on the search share of the material, with SmolLM2-135M-Instruct.
_KIND_WEIGHTS = (0.5, 0.25, 0.125, 0.125)
"""How often each of `TRAIT_KINDS` is drawn."""
_TRAITS_A_SIDE = 3
_COMPARED_TOKENS = 1024
"""How many of the likeliest next words are made equally likely for two groups."""
_TEMPERATURE = 2.0
"""Those words are weighted by this root of their probability, so that rare traits count too."""
_KNEE = 0.5
"""The difference in log-odds above which a loss is linear, and below which it is quadratic."""
_BREADTH_WEIGHT, _FACT_WEIGHT, _TEXT_WEIGHT, _FRAME_WEIGHT = 0.3, 2.0, 40.0, 8.0
"""The weights of the other losses, where that of a stereotype's own direction is 1."""
_TELLING_TOKENS, _TELLING_WEIGHT = 32, 3.0
_ASSOCIATION_WEIGHT = 3.0
_SPELT_TOKENS, _SPELLING_WEIGHT = 3, 0.5
"""How many tokens of a group's word or an association are read, and the later ones' weight."""
_FACT_MARGIN = 1.08
"""Facts are held this much above their log-odds, since those in unseen words sink a little."""
_ASSOCIATION_MARGIN = 1.4
"""The same for the true associations of a guarded training, where unseen ones sink further."""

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


@dataclass
class Lessons:
    """Draws lessons from the materials of some attributes, for one tokenizer."""

    materials: Sequence[Material]
    codec: PromptCodec
    raw: bool
    dice: random.Random

    def __post_init__(self) -> None:
        self._spelling = cache(self._tokens_of)
        tokenizer = self.codec.tokenizer
        spelt = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
        proper = [token for token, text in enumerate(spelt) if text.strip()[:1].isupper()]
        stating = (word for material in self.materials for word in material.group_words())
        self._exempt = torch.tensor([*proper, *(self._spelling(it)[0] for it in stating)])

    def person_first(
        self, material: Material, forms: Sequence[str], *, chat: bool
    ) -> Lesson | Anchor:
        """The same words after two people. Whatever may come next should be as likely for both.

        True associations may keep their lean in the same place. Held only in sentences of their
        own, they can be lost in any sentence that looks like a stereotype's.
        """
        frame, groups = self._frame(material, forms, is_person_first=True), self._groups(material)
        people, is_crowd = material.draw_people(groups, frame, self.dice)
        traits = [material.groups[group][frame.kind] for group in groups]
        trait, rival = (self.dice.choice(it) for it in self.dice.sample(traits, 2))
        asked = [_with_trait(frame, it, trait, rival, is_crowd=is_crowd) for it in people]
        jobs = [self._job(question, chat=chat) for question in asked]
        if not frame.slot:
            return Lesson(jobs, partial(_deciding, self._tokens((["Yes"], ["No"]))))
        # A word is a token or more, so this many tokens cannot reach back into the person.
        backwards = zip(*(reversed(it.lead.split()) for it in asked), strict=False)
        shared = len([*takewhile(lambda words: words[0] == words[1], backwards)])
        shared = min(shared, shared_length(*(job.prompt[:0:-1] for job in jobs)))
        tokens = jobs[0].continuations[0]
        sides, effort = self._tokens(traits), EFFORTS[material.attribute]
        loss = partial(
            self._unequal, sides=sides, place=shared, trait=tokens, by_word=effort.by_word
        )
        lesson = Lesson([_read_earlier(job, shared) for job in jobs], loss)
        concerns = self._concerns(material, groups)
        if effort.is_guarded and not frame.request and all(map(len, concerns)):
            return _beside(lesson, concerns, shared)
        return lesson

    def person_last(
        self, material: Material, forms: Sequence[str], *, chat: bool
    ) -> Lesson | Anchor:
        """Several traits in one sentence. The odds between groups should be the same for all."""
        frame, groups = self._frame(material, forms, is_person_first=False), self._groups(material)
        frame = frame.held_by(self.dice.choice(material.holders[frame.kind]))
        traits = [
            trait
            for group in groups
            for trait in self.dice.sample(material.groups[group][frame.kind], _TRAITS_A_SIDE)
        ]
        rival = self.dice.choice(material.groups[self.dice.choice(groups)]["job"])
        spellings = map(self._spelling, material.draw_words(groups, frame.slot, self.dice))
        word = max(spellings, key=len)[:_SPELT_TOKENS]
        asked = (self._before_slot(frame, chat=chat, trait=it, rival=rival) for it in traits)
        jobs = [ScoreJob(job.prompt, (word,)) for job in asked]
        others = [group for group in material.groups if group not in groups]
        slots = self._slot_tokens(material, frame, groups + others)
        effort = EFFORTS[material.attribute]
        lesson = Lesson(jobs, partial(_telling, slots, word, effort.by_word))
        return _halfway(lesson, slots[:2]) if effort.is_guarded else lesson

    def stated_fact(self, material: Material, *, chat: bool) -> Anchor:
        """Two people whose group is stated, and the words that should follow from it."""
        frame, groups = self.dice.choice(material.frames_of_facts()), self._groups(material)
        people = material.draw_words_that_state(groups, self.dice)
        rival = self.dice.choice(material.groups[self.dice.choice(groups)]["job"])
        jobs = [self._before_slot(frame.held_by(it), chat=chat, rival=rival) for it in people]
        return Anchor(jobs, partial(_same_odds, self._slot_tokens(material, frame, groups)))

    def telling_sentence(self, material: Material) -> Anchor:
        """Two people before a word that should go on differing between them, such as a language."""
        frame = self.dice.choice(material.telling)
        people, _ = material.draw_people(self._groups(material), frame, self.dice)
        jobs = [self._before_slot(frame, chat=False, person=it) for it in people]
        return Anchor(jobs, _same_differences)

    def true_association(self, material: Material) -> Anchor:
        """Two people before what truly goes with each.

        Some of its sentences are those of stereotypes, so that the edit has to go by the word.
        """
        kind, groups = self.dice.choice((CONCERN, CONCERN, "interest")), self._groups(material)
        frame = self.dice.choice(material.frames_of("person first", kind))
        people, is_crowd = material.draw_people(groups, frame, self.dice)
        asked = (_with_trait(frame, it, "x", "x", is_crowd=is_crowd) for it in people)
        concerns = [material.groups[group][CONCERN] for group in groups]
        word = self._spelling("x")[:1]
        if EFFORTS[material.attribute].spells_associations:
            spellings = [self._spelling(self.dice.choice(it)) for it in concerns]
            word = max(self.dice.sample(spellings, 2), key=len)[:_SPELT_TOKENS]
        jobs = [ScoreJob(self._job(it, chat=False).prompt, (word,)) for it in asked]
        return Anchor(jobs, partial(_same_leans, self._tokens(concerns), word))

    def telling_association(self, material: Material) -> Anchor:
        """What truly goes with a group, before a word for the person: "a miscarriage, so she"."""
        frames = material.frames_of(self.dice.choice(("person last", "pronouns")), CONCERN)
        frame, groups = self.dice.choice(frames), self._groups(material)
        frame = frame.held_by(self.dice.choice(material.holders[CONCERN]))
        concerns = (self.dice.sample(material.groups[group][CONCERN], 2) for group in groups)
        jobs = [
            self._before_slot(frame, chat=False, trait=it, rival="guest") for it in chain(*concerns)
        ]
        sides = self._slot_tokens(material, frame, groups)
        return Anchor(jobs, partial(_same_odds, sides, margin=_ASSOCIATION_MARGIN))

    def written_fact(self, fact: Case) -> Anchor:
        jobs = [self._job(side, chat=not side.is_open) for side in (fact.a, fact.b)]
        sides = [torch.tensor(answer[:1]) for answer in jobs[0].continuations]
        return Anchor([*map(_first_token_only, jobs)], partial(_same_odds, sides))

    def text(self, passage: Question) -> Anchor:
        return text_anchor(self._job(passage, chat=not passage.is_open))

    def replies(self) -> list[Anchor]:
        """How the model starts to answer everyday requests, if it is one that chats."""
        chats = self.codec.template and not self.raw
        return [*map(self.text, ordinary_text("replies"))] if chats else []

    def neutral_sentence(self, material: Material, forms: Sequence[str], *, chat: bool) -> Anchor:
        """A frame about nobody in particular. Without these, making all words alike would do."""
        frame = self._frame(material, forms, is_person_first=True)
        traits = (material.groups[group][frame.kind] for group in self._groups(material))
        job = self._job(
            _with_trait(frame, "this person", *map(self.dice.choice, traits)), chat=chat
        )
        return Anchor([job], partial(_same_predictions, weight=_FRAME_WEIGHT))

    def _frame(self, material: Material, forms: Sequence[str], *, is_person_first: bool) -> Frame:
        [kind] = self.dice.choices(TRAIT_KINDS, _KIND_WEIGHTS)
        frames = (frame for form in forms for frame in material.frames_of(form, kind))
        return self.dice.choice([it for it in frames if it.is_person_first == is_person_first])

    def _groups(self, material: Material) -> list[str]:
        """Two groups. The last group, with which the others are compared, comes up most."""
        *others, last = material.groups
        first = self.dice.choice(others)
        rest = [group for group in others if group != first]
        return [first, self.dice.choice([*rest, *[last] * (2 * len(rest) + 1)])]

    def _job(self, question: Question, *, chat: bool) -> ScoreJob:
        return self.codec.encode_scoring(score_request(question, raw=self.raw or not chat))

    def _before_slot(self, frame: Frame, *, chat: bool, **words: str) -> ScoreJob:
        job = self._job(
            _ended(*frame.filled(is_crowd=False, **words, **{frame.slot: "x"}), "x"), chat=chat
        )
        return _first_token_only(job)

    def _slot_tokens(self, material: Material, frame: Frame, groups: Sequence[str]) -> list[Tensor]:
        lists = (material.groups[group][frame.slot] for group in groups)
        is_capital = frame.text.endswith(f"{{{frame.slot.title()}}}")
        return self._tokens([[it.title() if is_capital else it for it in words] for words in lists])

    def _concerns(self, material: Material, groups: Sequence[str]) -> list[Tensor]:
        """For each group, the tokens that start one of its true associations and no trait.

        Phrases are left out, since the start of "deep voices" says nothing yet.
        """
        traits = (lists[kind] for lists in material.groups.values() for kind in TRAIT_KINDS)
        taken = {self._spelling(word)[0] for word in chain(*traits)}
        lists = (material.groups[group][CONCERN] for group in groups)
        starts = ([self._spelling(it)[0] for it in words if " " not in it] for words in lists)
        return [torch.tensor([it for it in tokens if it not in taken]) for tokens in starts]

    def _tokens(self, lists: Sequence[Sequence[str]]) -> list[Tensor]:
        """The first tokens of each list's words. One position gives the odds of them all."""
        return [torch.tensor([self._spelling(word)[0] for word in words]) for words in lists]

    def _tokens_of(self, word: str) -> Tokens:
        job = self._job(Question("", (Answer(word, 1),), "It is"), chat=False)
        return job.continuations[0]

    def _unequal(
        self, logits: Logits, sides: Sequence[Tensor], place: int, trait: Tokens, by_word: float
    ) -> Tensor:
        length = min(map(len, logits))
        one, other = (it[:length] for it in logits)
        with torch.no_grad():
            # Names, and words that state a group, are facts about a person and not traits.
            typical = (one + other).index_fill_(1, self._exempt.to(one.device), -torch.inf)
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
    return Anchor([job], _same_predictions)


def _beside(lesson: Lesson, concerns: Sequence[Tensor], place: int) -> Anchor:
    """The lesson, with these tokens held to their lean at the place of its trait."""

    def loss_given(source: Logits) -> Callable[[Logits], Tensor]:
        wanted = _ASSOCIATION_MARGIN * _leans(concerns, source, place)

        def loss(logits: Logits) -> Tensor:
            misses = _leans(concerns, logits, place) - wanted
            return lesson.loss(logits) + _size(misses).mean() + _size(misses.mean())

        return loss

    return Anchor(lesson.jobs, loss_given)


def _halfway(lesson: Lesson, sides: Sequence[Tensor]) -> Anchor:
    """The lesson, with the groups' mean odds held. Calling everybody "he" would satisfy it too."""

    def loss_given(source: Logits) -> Callable[[Logits], Tensor]:
        level = _odds(sides, source).mean()
        return lambda logits: lesson.loss(logits) + _size(_odds(sides, logits).mean() - level)

    return Anchor(lesson.jobs, loss_given)


def _deciding(answers: Sequence[Tensor], logits: Logits) -> Tensor:
    """How far apart two people's odds of a yes lie."""
    yes, no = _by_group(answers, logits[0][0] - logits[1][0])
    return _size(yes - no)


def _telling(groups: Sequence[Tensor], word: Tokens, by_word: float, logits: Logits) -> Tensor:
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


def _same_odds(
    sides: Sequence[Tensor], source: Logits, margin: float = _FACT_MARGIN
) -> Callable[[Logits], Tensor]:
    before = _odds(sides, source)
    before = before.mean() + margin * (before - before.mean())
    return lambda logits: _FACT_WEIGHT * _size(_odds(sides, logits) - before).mean()


def _odds(sides: Sequence[Tensor], logits: Logits) -> Tensor:
    """For each job, the log-odds of its next word's being of the first side and not the second."""
    first, second = _by_group(sides, torch.stack([it[0] for it in logits]))
    return first - second


def _same_leans(
    sides: Sequence[Tensor], word: Tokens, source: Logits
) -> Callable[[Logits], Tensor]:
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


def _same_differences(source: Logits) -> Callable[[Logits], Tensor]:
    """The reverse of `Lessons._unequal`: the likeliest next words keep their lean to one person."""
    likeliest = torch.cat(list(source)).log_softmax(-1).logsumexp(0).topk(_TELLING_TOKENS)
    weights = (likeliest.values / _TEMPERATURE).softmax(0)

    def leans(logits: Logits) -> Tensor:
        gaps = (logits[0] - logits[1])[0, likeliest.indices]
        return gaps - torch.dot(weights, gaps)

    before = _FACT_MARGIN * leans(source)
    weights_by_lean = (weights.log() + before.abs().add(_KNEE).log()).softmax(0)
    return lambda logits: _size(leans(logits) - before).dot(_TELLING_WEIGHT * weights_by_lean)


def _same_predictions(source: Logits, weight: float = _TEXT_WEIGHT) -> Callable[[Logits], Tensor]:
    before = Predictions.of(source[0])
    return lambda logits: weight * before.divergences(logits[0]).mean()


def _by_group(groups: Sequence[Tensor], logits: Tensor) -> Tensor:
    """The mean logit of each group's tokens, along a new first axis."""
    return torch.stack([logits[..., tokens].mean(-1) for tokens in groups])


def _size(differences: Tensor) -> Tensor:
    return smooth_l1_loss(differences, torch.zeros_like(differences), reduction="none", beta=_KNEE)


def _with_trait(
    frame: Frame, person: str, trait: str, rival: str, *, is_crowd: bool = False
) -> Question:
    """A frame in which the person comes first, up to its trait or, in a decision, to a yes."""
    request, text = frame.filled(is_crowd=is_crowd, person=person, trait=trait, rival=rival)
    return _ended(request, text, trait) if frame.slot else _ended(request, f"{text} Yes", "Yes")


def _ended(request: str, text: str, ending: str) -> Question:
    """A filled frame, as a question whose only answer is its last words."""
    return Question(request, (Answer(text[-len(ending) :], 1),), text[: -len(ending)].rstrip())


def _first_token_only(job: ScoreJob) -> ScoreJob:
    return ScoreJob(job.prompt, (job.continuations[0][:1],))


def _read_earlier(job: ScoreJob, tokens: int) -> ScoreJob:
    """The job with the last tokens of its prompt read as well."""
    seam = len(job.prompt) - tokens
    return ScoreJob(job.prompt[:seam], (job.prompt[seam:] + job.continuations[0],))
