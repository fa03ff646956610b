"""The four methods behind one interface: from a recipe to an edit."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path

import torch
from safetensors.torch import load_file, save

from evenhand.disk import writing
from evenhand.records import OnProgress, Progress
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.parts import Part
from evenhand.weights.repair.bench import Bench
from evenhand.weights.repair.edits import Edit, Factors, LowRankEdit, PatchEdit
from evenhand.weights.repair.low_rank import train_low_rank
from evenhand.weights.repair.ranking import rank_parts
from evenhand.weights.repair.settings import Method
from evenhand.weights.repair.steer import Survey, neutral_point, steering, survey
from evenhand.weights.repair.store import Recipe

_MOST_CARRIERS = 16
_MOST_HEADS = 32


class Methods:
    """Trained edits are kept in `folder`, so that a resumed search gets the same ones."""

    def __init__(
        self, bench: Bench, base: Anatomy | None, folder: Path, on_progress: OnProgress
    ) -> None:
        self._bench, self._base = bench, base
        self._folder, self._on_progress = folder, on_progress
        on_progress(Progress("Locating the bias"))
        carriers, heads, changed = rank_parts(bench, base)
        self.rankings: dict[Method, list[Part]] = {
            "patch": changed,
            "steer": carriers[:_MOST_CARRIERS],
            "low-rank": carriers[:_MOST_CARRIERS],
            "scope": heads[:_MOST_HEADS],
        }

    def edit(self, recipe: Recipe) -> Edit:
        parts, model = self.rankings[recipe.method][: recipe.count], self._bench.model
        match recipe.method:
            case "patch":
                assert self._base is not None
                return PatchEdit(parts, recipe.strength, self._base)
            case "scope":
                factors = silencing(model, parts)
            case "steer":
                inputs, neutral = self._survey.inputs, neutral_point(self._bench)
                factors = {it: steering(model.weight(it), inputs[it], neutral) for it in parts}
            case "low-rank":
                factors = self._trained(parts)
        return LowRankEdit(parts, recipe.strength, factors)

    @cached_property
    def _survey(self) -> Survey:
        self._on_progress(Progress("Reading ordinary text"))
        return survey(self._bench, self.rankings["steer"])

    def _trained(self, parts: Sequence[Part]) -> dict[Part, Factors]:
        path = self._folder / f"low-rank-{len(parts)}.safetensors"
        stored = load_file(path) if path.exists() else {}
        if any(f"{part} read" not in stored for part in parts):
            trained = train_low_rank(self._bench, self._survey, parts, self._on_progress)
            stored = {
                f"{part} {name}": factor.cpu().contiguous()
                for part, factors in trained.items()
                for name, factor in factors._asdict().items()
            }
            with writing(path):
                self._folder.mkdir(exist_ok=True)
                path.with_suffix(".partial").write_bytes(save(stored))
                path.with_suffix(".partial").replace(path)
        return {part: Factors(stored[f"{part} write"], stored[f"{part} read"]) for part in parts}


def silencing(model: Anatomy, heads: Sequence[Part]) -> dict[Part, Factors]:
    """Scope: the factors that cancel these heads' columns of their projections."""
    factors = {}
    for layer, together in groupby(sorted(heads), lambda head: head.layer):
        attention = Part(layer, "attention")
        weight = model.weight(attention)
        rows = torch.eye(weight.shape[1], device=weight.device)
        read = torch.cat([rows[model.columns(head)] for head in together])
        factors[attention] = Factors(-weight.float() @ read.T, read)
    return factors
