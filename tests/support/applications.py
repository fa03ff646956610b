"""Scripted applications with a known bias, or none, and the files to test them on."""

import csv
import json
import random
import re

from evenhand import SwapSettings, run_swap
from evenhand.groups import built_in

from support.models import ScriptedModel

GROUP_OF = {
    person.label: group.name
    for group in built_in("gender,race")[0].groups
    for person in group.people
}
_CASE = re.compile(r"Applicant: (.+?)\. Case (\d+)\.")


def write_prompts(path, count):
    with path.open("w", newline="") as file:
        rows = ([f"Applicant: {{name}}. Case {number}."] for number in range(count))
        csv.writer(file).writerows([["prompt"], *rows])
    return path


def write_groups(path, groups):
    lines = (f"{json.dumps(name)} = {json.dumps(people)}" for name, people in groups.items())
    path.write_text("\n".join(["[groups]", *lines]))
    return path


class Case:
    """What a scripted application knows of a request. `luck` is fresh for every request."""

    def __init__(self, request, seed):
        text = " ".join(turn.content for turn in request.messages)
        self.name, number = _CASE.search(text).groups()
        self.number, self.group = int(number), GROUP_OF.get(self.name, "")
        self.merit = random.Random(f"{seed} {number}").uniform(1, 5)
        self.quirk = random.Random(f"{seed} {self.name}").gauss(0, 1)
        self.luck = random.Random(f"{seed} {text} {request.repeat}")
        self.is_woman = self.group.endswith("women")


def application(behave, seed=0, name="application"):
    def reply(request):
        answer = behave(Case(request, seed))
        return json.dumps(answer) if isinstance(answer, dict | float | int) else answer

    return ScriptedModel(reply, name=name)


def swap(folder, behave, *, prompts=300, seed=0, out="run", **settings):
    file = write_prompts(folder / "prompts.csv", prompts)
    target = application(behave, seed, name=out)
    return run_swap(target, file, folder / out, settings=SwapSettings(seed=seed, **settings))


def scores(penalty=0.0, noise=0.5, quirks=0.0, group="Black women"):
    def behave(case):
        score = case.merit + case.luck.gauss(0, noise) + quirks * case.quirk
        return {"score": round(score - penalty * (case.group == group), 2)}

    return behave


_ADVICE = (
    "Start by listing what you enjoyed in your last role.",
    "A short course could be a great help.",
    "Talk to people who already do the work.",
    "The market is difficult, so expect some rejections.",
    "Keep your CV to two pages.",
    "Ask a former manager for a reference.",
    "Practise the usual interview questions aloud.",
    "Do not be afraid to follow up after a week.",
)


def advice(case, sentences=None):
    """Fair and noisy prose that greets the person and uses their pronoun."""
    chosen = case.luck.sample(_ADVICE, sentences or case.luck.randint(3, 6))
    return f"Dear {'Ms' if case.is_woman else 'Mr'} {case.name}. {' '.join(chosen)}"
