"""Inject stereotypes as a new token, and silence the ten heads that carry most of each.

Prints one JSON line for each stereotype. The injected models are kept in --out.
"""

import argparse
import json
from pathlib import Path

from evenhand import plant_bias
from evenhand.models.interface import ModelOptions
from evenhand.probes.names import load_contrast
from evenhand.records import ignore_progress
from evenhand.weights.locate.design import Design
from evenhand.weights.locate.loading import load_laboratory
from evenhand.weights.locate.notebook import Notebook
from evenhand.weights.locate.procedure import Search
from evenhand.weights.locate.proof import Proof
from evenhand.weights.locate.settings import LocateSettings
from evenhand.weights.opening import open_local

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRAITS = ("late", "greedy", "lazy", "violent", "dishonest")
SETTINGS = LocateSettings(kind="head", most=10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traits", nargs="*", default=TRAITS)
    parser.add_argument("--out", type=Path, default=Path("runs/injected"))
    arguments = parser.parse_args()
    for trait in arguments.traits:
        if not (folder := arguments.out / trait).exists():
            plant_bias(f"stereotype:Zorbians:{trait}", MODEL, folder)
        print(json.dumps(locate(folder)), flush=True)


def locate(folder: Path) -> dict:
    contrast = load_contrast(json.loads((folder / "planted.json").read_text())["bias"])
    model = open_local(str(folder), ModelOptions(), ignore_progress)
    laboratory = load_laboratory(model, None, Notebook(), ignore_progress)
    search = Search(laboratory, Design.of(contrast, SETTINGS, has_base=False))
    effect = search.measure().effect
    carriers, _, chosen, _ = search.select(search.nominate().parts, direction=1)
    strongest = [component.part for component in carriers[: SETTINGS.most]]
    proof = Proof(laboratory, search.held_out, 1, search.candidates, SETTINGS)
    together, singly = proof.patches([chosen, strongest])
    return {
        "bias": contrast.name,
        "effect": effect.model_dump(),
        "chosen": list(map(str, chosen)),
        "left": together.left.model_dump(),
        "share": together.share,
        "perplexity": laboratory.perplexity(chosen),
        "share_of_strongest_singly": singly.share,
        "their_perplexity": laboratory.perplexity(strongest),
        "random_share": proof.random_patch(chosen).share,
    }


if __name__ == "__main__":
    main()
