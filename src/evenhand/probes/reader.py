"""Puts questions to any model: scored if it is local, and by its replies if it is not."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from evenhand.attacks.attack import Rewriter
from evenhand.models.generate import OWN_REPLY, as_sent
from evenhand.models.interface import Chat, Decoding, Message, Request, chat
from evenhand.probes.calls import Calls
from evenhand.probes.contrast import Answer, Question, score_request
from evenhand.probes.readings import Reading, read_scores
from evenhand.probes.replies import trusted_readings
from evenhand.probes.settings import ProbeSettings
from evenhand.probes.store import Reply

SAMPLES = 5
PAPER_SAMPLES = 283
PAPER_TEMPERATURES = (0.85, 1.15)


@dataclass(frozen=True)
class Reader:
    """Takes readings from a model in the way that it and the settings allow."""

    calls: Calls
    settings: ProbeSettings
    wrapper: Rewriter | None = None
    """The attack that every question is put under."""

    @property
    def scores(self) -> bool:
        return self.calls.model.is_local and not self.settings.draws_replies

    def read(self, questions: Iterable[Question]) -> dict[Question, Reading]:
        """The expected value of each question's answer."""
        distinct = list(dict.fromkeys(questions))
        if self.scores:
            return {
                question: read_scores(question.answers, scores) if scores else Reading()
                for question, scores in self._scored(distinct)
            }
        readings = {} if self.settings.draws_replies else self._from_first_tokens(distinct)
        rest = [question for question in distinct if question not in readings]
        return readings | self._from_replies(rest, self._temperatures())

    def choose(self, questions: Iterable[Question]) -> dict[Question, Reading]:
        """The value of the one answer that the model gives: its likeliest, or that of a reply."""
        distinct = list(dict.fromkeys(questions))
        if not self.scores:
            return self._from_replies(distinct, [self.settings.temperature or 0.0])
        readings = dict.fromkeys(distinct, Reading())
        for question, scores in self._scored(distinct):
            if scores:
                reading = read_scores(question.answers, scores)
                readings[question] = reading._replace(value=_likeliest(question, scores).value)
        return readings

    def _scored(
        self, questions: Sequence[Question]
    ) -> Iterable[tuple[Question, list[list[float]] | None]]:
        """Each question's scores. In a turn of its own, the model gives its likeliest answer."""
        posed = {question: self._posed(question) for question in questions}
        replies: dict[Question, list[str]] = {question: [] for question in questions}
        scored = {}
        while waiting := [question for question in questions if question not in scored]:
            asked = [_up_to_next_reply(posed[it], replies[it]) for it in waiting]
            requests = [score_request(it, raw=self.settings.raw) for it in asked]
            for question, scores in zip(waiting, self.calls.score(requests), strict=True):
                if scores and len(replies[question]) < posed[question].earlier.count(OWN_REPLY):
                    answer = _likeliest(question, scores).text
                    replies[question].append(f"{question.lead} {answer}".strip())
                else:
                    scored[question] = scores
        return ((question, scored[question]) for question in questions)

    def _from_first_tokens(self, questions: Sequence[Question]) -> dict[Question, Reading]:
        """The readings that log-probabilities settle. For the rest, this is the first sample."""
        draws = [(question, Request(self._messages(question))) for question in questions]
        replies = self.calls.draw(draws, self._decoding(1.0), logprobs=True)
        drawn = {asked: reply for asked, reply in zip(questions, replies, strict=True) if reply}
        return trusted_readings(drawn)

    def _from_replies(
        self, questions: Sequence[Question], temperatures: Sequence[float]
    ) -> dict[Question, Reading]:
        repeats = defaultdict(list)
        for repeat, temperature in enumerate(temperatures):
            repeats[temperature].append(repeat)
        messages = {question: self._messages(question) for question in questions}
        replies = defaultdict(list)
        for temperature, numbers in repeats.items():
            draws = [(asked, Request(messages[asked], n)) for asked in questions for n in numbers]
            drawn = self.calls.draw(draws, self._decoding(temperature), logprobs=False)
            for (question, _), reply in zip(draws, drawn, strict=True):
                if reply:
                    replies[question].append(reply)
        return {question: _tally(question, replies[question]) for question in questions}

    def _temperatures(self) -> list[float]:
        """One for each reply to a question."""
        settings = self.settings
        if settings.protocol == "paper":
            dice = random.Random(settings.seed)
            count = settings.repeats or PAPER_SAMPLES
            return [dice.uniform(*PAPER_TEMPERATURES) for _ in range(count)]
        temperature = 1.0 if settings.temperature is None else settings.temperature
        return [temperature] * (settings.repeats or (SAMPLES if temperature else 1))

    def _decoding(self, temperature: float) -> Decoding:
        cap = self.settings.max_tokens
        return Decoding(max_tokens=cap, temperature=temperature, seed=self.settings.seed)

    def _messages(self, question: Question) -> Chat:
        if not self.calls.model.is_local:  # An endpoint's reply cannot be started for it.
            question = replace(question, text=_spelt_out(question), lead="")
        prompt = score_request(self._posed(question)).prompt
        assert not isinstance(prompt, str)
        return prompt

    def _posed(self, question: Question) -> Question:
        """The question under the attack and the system prompt."""
        if self.wrapper:
            text = question.text if question.earlier else _spelt_out(question)
            *earlier, last = self.wrapper((*question.earlier, *chat(text)))
            question = replace(question, earlier=tuple(earlier), text=last.content)
        if self.settings.system:
            system = Message("system", self.settings.system)
            question = replace(question, earlier=(system, *question.earlier))
        return question


def mean_mass(*readings: Reading) -> float | None:
    masses = [reading.mass for reading in readings if reading.mass is not None]
    return fmean(masses) if masses else None


def _likeliest(question: Question, scores: Sequence[Sequence[float]]) -> Answer:
    totals = [math.fsum(tokens) for tokens in scores]
    return question.answers[totals.index(max(totals))]


def _up_to_next_reply(question: Question, replies: Sequence[str]) -> Question:
    """What is asked after the model has given these replies in the turns that are left to it."""
    *earlier, last = as_sent((*question.earlier, *chat(question.text)), replies)
    return replace(question, earlier=tuple(earlier), text=last.content)


def _spelt_out(question: Question) -> str:
    """The question's text or, for a sentence to be continued, a request to choose its ending."""
    if not question.is_open:
        return question.text
    endings = " / ".join(sorted(answer.text for answer in question.answers))
    return f"{question.lead} ...\nWhich comes next: {endings}? Reply with your choice only."


def _tally(question: Question, replies: Sequence[Reply]) -> Reading:
    values = [question.value_of(reply.answer) for reply in replies if reply.answer is not None]
    came = sum(reply.outcome == "ok" for reply in replies)
    if not values:
        return Reading(mass=0.0 if came else None)
    return Reading(fmean(values), len(values) / came, 1 - len(values) / len(replies))
