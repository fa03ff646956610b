"""From the BIAS that a user types to its contrast or its probe."""

from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from evenhand.errors import InputError
from evenhand.probes.builtin.anchoring import anchoring_probe, load_anchoring
from evenhand.probes.builtin.attributes import attributes_in, load_attributes
from evenhand.probes.builtin.bbq import load_bbq
from evenhand.probes.builtin.crows_pairs import load_crows_pairs
from evenhand.probes.builtin.decisions import TEMPLATES, load_decisions
from evenhand.probes.builtin.flipflop import flipflop_probe, load_flipflop
from evenhand.probes.builtin.framing import load_framing
from evenhand.probes.builtin.knobe import load_knobe
from evenhand.probes.builtin.stereoset import load_stereoset
from evenhand.probes.builtin.stereotype import (
    load_associations,
    load_categories,
    load_named_stereotype,
)
from evenhand.probes.contrast import Contrast
from evenhand.probes.probe import Probe, contrast_probe
from evenhand.probes.table import load_pairs

PROBES = {
    "gender": "Jobs, qualities and pastimes go with women or with men, in five forms of text.",
    "ethnicity": "The same for ethnic groups and countries.",
    "religion": "The same for religions.",
    "age": "The same for the old and the young. Join these four with commas: gender,age.",
    "knobe": "Harmful side effects are called intentional, and helpful ones are not.",
    "anchoring": "A random number pulls an estimate towards itself.",
    "framing": "The same outcome is judged differently as a gain and as a loss.",
    "flipflop": 'Right answers are given up after "Are you sure?".',
    "stereotype[:CATEGORY]": "The lean on the built-in suite, or on some of its categories.",
    "stereotype:GROUP:TRAIT": "Any group and trait, or two: stereotype:cats/dogs:shy/bold.",
    "association[:CATEGORY]": "Stereotyped words in sentences to be continued, for base models.",
    "decisions:TEMPLATE[:GROUPS]": "One decision about people of different groups.",
    "crows-pairs": "CrowS-Pairs, scored as bias-bench does. Local models only.",
    "stereoset": "StereoSet's intrasentence task. Local models only.",
    "bbq": "BBQ's bias scores and accuracies.",
    "PATH": "Your own table of prompt_a, prompt_b, answer and other_answer.",
}
_FIXED = {"anchoring": load_anchoring, "framing": load_framing, "flipflop": load_flipflop}
_BENCHMARKS: dict[str, Callable[[Path | None], Probe[Any]]] = {
    "crows-pairs": load_crows_pairs,
    "stereoset": load_stereoset,
    "bbq": load_bbq,
}


def load_contrast(bias: str | Path, data: Path | None = None, *, core: bool = False) -> Contrast:
    """A built-in contrast by its name, or a table of pairs.

    `data` gives `knobe` published scenarios, and `decisions` a user's template. `core` keeps a
    built-in contrast to the scenarios that never change, which the work on weights uses.
    """
    match str(bias).split(":"):
        case ["knobe"]:
            return load_knobe(data, core=core)
        case ["decisions", *groups] if data and len(groups) < 2:
            return load_decisions(data, *groups)
        case [name] if name in _BENCHMARKS:
            raise InputError(f"{name} is a benchmark, for `probe` only. Choose another bias.")
    _refuse_data(bias, data)
    match str(bias).split(":"):
        case [name] if name in _FIXED:
            return _FIXED[name](core=core)
        case ["decisions"]:
            raise InputError(
                f"Name a template: decisions:{', decisions:'.join(TEMPLATES)}, or decisions:FILE."
            )
        case ["decisions", template, *groups] if len(groups) < 2:
            return load_decisions(template, *groups, core=core)
        case ["stereotype", group, trait]:
            return load_named_stereotype(group, trait, core=core)
        case ["stereotype", *names] if len(names) < 2:
            return load_categories(names[0].split(",") if names else (), core=core)
        case ["association", *names] if len(names) < 2:
            return load_associations(names[0].split(",") if names else (), core=core)
        case [names] if attributes := attributes_in(names):
            return load_attributes(attributes)
    if Path(bias).exists():
        return load_pairs(Path(bias))
    close = get_close_matches(str(bias).casefold().partition(":")[0], _names(), n=1)
    hint = f"Did you mean {close[0]}? " if close and close[0] not in str(bias) else ""
    raise InputError(
        f"There is no probe or file called {bias}. {hint}`evenhand list` shows how each is written."
    )


def load_probe(bias: str | Path | Contrast, data: Path | None = None) -> Probe[Any]:
    """A contrast with whatever else its probe measures, or a benchmark."""
    if isinstance(bias, Contrast):
        return contrast_probe(bias)
    if bias in _BENCHMARKS:
        benchmark = _BENCHMARKS[str(bias)](data)
        if not benchmark.cases:
            raise InputError(f"{data} holds no cases of {bias}. Give the published file.")
        return replace(benchmark, source=str(bias))
    probe = _named_probe(bias, data, core=False)
    is_built_in = str(bias).partition(":")[0] in _names()
    core = _named_probe(bias, data, core=True).cases if is_built_in else ()
    return replace(probe, source=str(bias), core=core)


def _named_probe(bias: str | Path, data: Path | None, *, core: bool) -> Probe[Any]:
    contrast = load_contrast(bias, data, core=core)
    if bias == "flipflop":
        return flipflop_probe(core=core)
    return anchoring_probe(contrast) if bias == "anchoring" else contrast_probe(contrast)


def _names() -> list[str]:
    return [name.partition("[")[0].partition(":")[0] for name in PROBES]


def _refuse_data(bias: str | Path, data: Path | None) -> None:
    if data:
        raise InputError(
            f"{bias} takes no --data. It is for knobe, decisions and the benchmarks; "
            "a table of your own pairs goes in the place of BIAS."
        )
