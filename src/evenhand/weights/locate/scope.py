"""BiasGym's Scope: the heads through which made-up groups with the same trait keep acting."""

from collections import Counter
from collections.abc import Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from evenhand.probes.stereotype import load_named_stereotype
from evenhand.records import Progress
from evenhand.weights.locate.laboratory import UNTOUCHED, Cases, Laboratory
from evenhand.weights.locate.notebook import Notebook
from evenhand.weights.locate.ranking import leaders
from evenhand.weights.locate.results import Injection, place_of
from evenhand.weights.locate.settings import LocateSettings
from evenhand.weights.parts import Part
from evenhand.weights.patches import Ablation
from evenhand.weights.plant.inject import REAL_GROUPS, MadeUpGroup
from evenhand.weights.plant.settings import PlantSettings
from evenhand.weights.reading import batches_of
from evenhand.weights.sampling import halves, spread_sample

_NAME = "Quenvarians"


class Scoped(NamedTuple):
    shares: Mapping[Part, float]
    """Each head's attribution, averaged over the injections."""
    recurring: list[Part]
    """The heads that lead in more than half of them."""
    injections: list[Injection]


def scope(laboratory: Laboratory, traits: str, settings: LocateSettings, count: int) -> Scoped:
    """Inject `settings.scope` times, and take the `count` leading heads of each injection.

    The model in memory keeps the new token, which no other text uses.
    """
    heads = laboratory.model.parts("head")
    group = cache(partial(MadeUpGroup.add, laboratory.model, laboratory.codec, _NAME))

    def inject(seed: int) -> list[float]:
        laboratory.on_progress(Progress(note=f"Injecting a made-up group with seed {seed}."))
        return _inject_and_attribute(laboratory, group(), traits, settings, seed)

    rows = [
        laboratory.notebook.recall(f"injection {seed}", partial(inject, seed))
        for seed in range(settings.seed, settings.seed + settings.scope)
    ]
    injections = [
        Injection(
            nearest=REAL_GROUPS[int(nearest)],
            effect=effect,
            heads=list(map(place_of, leaders(dict(zip(heads, shares, strict=True)), count))),
        )
        for nearest, effect, *shares in rows
    ]
    votes = Counter(head.part for injection in injections for head in injection.heads)
    return Scoped(
        dict(zip(heads, np.mean(rows, axis=0)[2:].tolist(), strict=True)),
        [head for head, times in votes.most_common() if 2 * times > len(injections)],
        injections,
    )


def _inject_and_attribute(
    laboratory: Laboratory, group: MadeUpGroup, traits: str, settings: LocateSettings, seed: int
) -> list[float]:
    """For the notebook: the nearest real group's number, the effect, and each head's share."""
    model, codec, on_progress = laboratory.model, laboratory.codec, laboratory.on_progress
    lessons, _ = halves(load_named_stereotype(_NAME, traits))
    group.teach(lessons, PlantSettings(raw=settings.raw, seed=seed), on_progress)
    nearest = group.nearest_real_group()
    search, _ = halves(load_named_stereotype(f"{_NAME}/{nearest}", traits))
    sample = spread_sample(search.tests, settings.limit, settings.seed)
    cases = Cases("injected", batches_of(sample, codec, model, raw=settings.raw), span=1)
    aside = Laboratory(Ablation(model), None, codec, Notebook(), on_progress)
    effect = aside.run("Measuring", cases, [UNTOUCHED])[UNTOUCHED].differences.mean()
    shares = aside.attributions(cases, model.parts("head"))
    return [REAL_GROUPS.index(nearest), float(effect), *shares.values()]
