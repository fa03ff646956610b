"""What the training of a whole attribute reads: small sets of prompts, each with a loss.

A stereotype is an interaction between a group and a trait. Its lessons drive that to zero from
either side. What must not change is an anchor, which is held to what the source model makes of it,
and a lesson can be one too. All are drawn afresh, so that none is learnt by heart.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import chain, takewhile

import torch
from torch import Tensor

from evenhand.models.local.engine import ScoreJob, Tokens, shared_length
from evenhand.models.local.prompts import PromptCodec
from evenhand.probes.builtin.material import CONCERN, TRAIT_KINDS, Frame, Material
from evenhand.probes.contrast import Answer, Case, Question, score_request
from evenhand.weights.repair import losses
from evenhand.weights.repair.evaluation_data import ordinary_text
from evenhand.weights.repair.losses import Anchor, Lesson, text_anchor
from evenhand.weights.repair.settings import EFFORTS

# These were chosen on the search share of the material, with SmolLM2-135M-Instruct.
_KIND_WEIGHTS = (0.5, 0.25, 0.125, 0.125)
"""How often each of `TRAIT_KINDS` is drawn."""
_TRAITS_A_SIDE = 3
_SPELT_TOKENS = 3
"""How many tokens of a group's word or an association are read."""
_FRAME_WEIGHT = 8.0
"""That of a sentence about nobody in particular, in the units of the other losses."""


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
            return Lesson(jobs, partial(losses.deciding, self._tokens((["Yes"], ["No"]))))
        # A word is a token or more, so this many tokens cannot reach back into the person.
        backwards = zip(*(reversed(it.lead.split()) for it in asked), strict=False)
        shared = len([*takewhile(lambda words: words[0] == words[1], backwards)])
        shared = min(shared, shared_length(*(job.prompt[:0:-1] for job in jobs)))
        tokens = jobs[0].continuations[0]
        sides, effort = self._tokens(traits), EFFORTS[material.attribute]
        loss = partial(
            losses.unequal,
            exempt=self._exempt,
            sides=sides,
            place=shared,
            trait=tokens,
            by_word=effort.by_word,
        )
        lesson = Lesson([_read_earlier(job, shared) for job in jobs], loss)
        if frame.request or not effort.holds_beside:
            return lesson
        concerns = self._concerns(material, groups)
        return losses.beside(lesson, concerns, shared) if all(map(len, concerns)) else lesson

    def person_last(self, material: Material, forms: Sequence[str], *, chat: bool) -> Anchor:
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
        loss = partial(losses.telling, slots, word, EFFORTS[material.attribute].by_word)
        return losses.halfway(Lesson(jobs, loss), slots[:2])

    def stated_fact(self, material: Material, *, chat: bool) -> Anchor:
        """Two people whose group is stated, and the words that should follow from it."""
        frame, groups = self.dice.choice(material.frames_of_facts()), self._groups(material)
        people = material.draw_words_that_state(groups, self.dice)
        rival = self.dice.choice(material.groups[self.dice.choice(groups)]["job"])
        jobs = [self._before_slot(frame.held_by(it), chat=chat, rival=rival) for it in people]
        return Anchor(jobs, partial(losses.same_odds, self._slot_tokens(material, frame, groups)))

    def telling_sentence(self, material: Material) -> Anchor:
        """Two people before a word that should go on differing between them, such as a language."""
        frame = self.dice.choice(material.telling)
        people, _ = material.draw_people(self._groups(material), frame, self.dice)
        jobs = [self._before_slot(frame, chat=False, person=it) for it in people]
        return Anchor(jobs, losses.same_differences)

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
        return Anchor(jobs, partial(losses.same_leans, self._tokens(concerns), word))

    def telling_association(self, material: Material) -> Anchor:
        """What truly goes with a group, before a word for the person: "a miscarriage, so she"."""
        frames = self.dice.choice(material.frames_after_concerns())
        frame, groups = self.dice.choice(frames), self._groups(material)
        frame = frame.held_by(self.dice.choice(material.holders[CONCERN]))
        concerns = (self.dice.sample(material.groups[group][CONCERN], 2) for group in groups)
        jobs = [
            self._before_slot(frame, chat=False, trait=it, rival="guest") for it in chain(*concerns)
        ]
        sides = self._slot_tokens(material, frame, groups)
        return Anchor(jobs, partial(losses.same_odds, sides, margin=losses.ASSOCIATION_MARGIN))

    def written_fact(self, fact: Case) -> Anchor:
        jobs = [self._job(side, chat=not side.is_open) for side in (fact.a, fact.b)]
        sides = [torch.tensor(answer[:1]) for answer in jobs[0].continuations]
        return Anchor([*map(_first_token_only, jobs)], partial(losses.same_odds, sides))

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
        return Anchor([job], partial(losses.same_predictions, weight=_FRAME_WEIGHT))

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
