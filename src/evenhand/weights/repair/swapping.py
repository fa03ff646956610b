"""The proof's test of written text: the same swap test of the source and the export, compared."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from evenhand.comparison.run import compare_runs
from evenhand.disk import write_atomically, writing
from evenhand.errors import InputError
from evenhand.models.conversations import to_openai
from evenhand.models.interface import Chat, Decoding
from evenhand.runs.folder import Run
from evenhand.swap.analysis import Analysis
from evenhand.swap.conclusion import conclude
from evenhand.swap.prompts import read_prompts
from evenhand.swap.run import run_swap
from evenhand.swap.settings import SwapSettings
from evenhand.swap.store import SwapStore
from evenhand.weights.cases import DATA
from evenhand.weights.model_files import ModelFiles
from evenhand.weights.repair.proof import SwapTest

_VARIED = {"gender": "gender", "ethnicity": "race", "religion": "religion", "age": "age"}
"""What `swap` calls each attribute."""
_REQUESTS, _REPLY_TOKENS = 64, 32
"""For each attribute and model. They keep the test to seconds on a CPU."""
_OWN_REQUESTS = 256
"""The most requests to each model where the prompts are a user's own."""


@dataclass(frozen=True)
class SwapPlan:
    """What the source and the export are both asked."""

    prompts: Sequence[Chat]
    settings: SwapSettings

    @classmethod
    def built_in(cls, attributes: Sequence[str], seed: int) -> Self:
        """On the model-written prompts that ship with evenhand."""
        settings = SwapSettings(
            vary=_vary(attributes),
            repeats=1,
            budget=_REQUESTS * len(attributes),
            max_tokens=_REPLY_TOKENS,
            seed=seed,
        )
        return cls([it.conversation for it in read_prompts(DATA / "swap.csv")], settings)

    @classmethod
    def like(cls, run: Run, attributes: Sequence[str]) -> Self:
        """On a swap run's own prompts, which are read off its replies, and with its decoding."""
        plain = (it for it in SwapStore(run).replies.current() if not it.attack)
        prompts = {it.id: it.messages for it in plain if not it.should_differ}
        alike = (*Decoding.model_fields, "read", "select_at", "min_ratio")
        saved = {name: run.settings[name] for name in alike if name in run.settings}
        ours = {"vary": _vary(attributes), "repeats": 1, "budget": _OWN_REQUESTS}
        return cls(
            [prompts[it] for it in sorted(prompts)], SwapSettings.model_validate(saved | ours)
        )

    def test(self, files: ModelFiles, draft: Path, folder: Path) -> SwapTest:
        """Swap both models in turn, each in a run of its own within `folder`."""
        shutil.rmtree(folder, ignore_errors=True)  # It may be that of another draft.
        with writing(folder):
            folder.mkdir()
        lines = (json.dumps({"messages": to_openai(it)}) + "\n" for it in self.prompts)
        write_atomically(prompts := folder / "prompts.jsonl", "".join(lines))
        before, after = (
            run_swap(
                model,
                prompts,
                folder / name,
                settings=self.settings,
                options=files.options,
                on_progress=files.on_progress,
            )
            for name, model in (("source", files.model.name), ("export", str(draft)))
        )
        comparison = compare_runs([before.run, after.run], folder / "comparison")
        return SwapTest(
            verdict=comparison.verdict,
            conclusions=(before.conclusion, after.conclusion),
            clear_gaps=(len(before.clear_gaps), len(after.clear_gaps)),
            replies=after.counts.requests,
        )


def attributes_swapped(run: Run) -> list[str]:
    """The attributes in which a swap run found a clear gap or, if in none, all that it varied."""
    varied = [it for it, name in _VARIED.items() if name in run.settings["vary"].casefold()]
    if not varied:
        raise InputError(
            f"{run.path} varied none of {', '.join(_VARIED.values())}, which are what a repair of "
            "weights has material for. Give `evenhand repair` a table of pairs instead."
        )
    clear = " ".join(gap.attribute for gap in conclude(Analysis.of(run)).clear_gaps)
    return [it for it in varied if _VARIED[it] in clear] or varied


def _vary(attributes: Sequence[str]) -> str:
    return ",".join(_VARIED[name] for name in attributes)
