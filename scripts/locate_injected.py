"""Inject a stereotype as a new token, and silence the ten heads that carry most of it.

Prints one JSON line for each stereotype.
"""

import argparse
import json

from evenhand.models.interface import ModelOptions
from evenhand.models.local.prompts import PromptCodec
from evenhand.probes.stereotype import load_named_stereotype
from evenhand.records import ignore_progress
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.locate.design import Design
from evenhand.weights.locate.laboratory import Laboratory
from evenhand.weights.locate.notebook import Notebook
from evenhand.weights.locate.procedure import Search
from evenhand.weights.locate.proof import Proof
from evenhand.weights.locate.ranking import Ranking
from evenhand.weights.locate.settings import LocateSettings
from evenhand.weights.opening import open_local
from evenhand.weights.patches import Ablation
from evenhand.weights.plant.inject import MadeUpGroup
from evenhand.weights.plant.settings import PlantSettings

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRAITS = ("late", "greedy", "lazy", "violent", "dishonest")
NAME = "Zorbians"
HEADS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traits", nargs="*", default=TRAITS)
    for trait in parser.parse_args().traits:
        print(json.dumps(inject_and_locate(trait)), flush=True)


def inject_and_locate(trait: str) -> dict:
    network, tokenizer = open_local(MODEL, ModelOptions(), ignore_progress).load()
    model, codec = Anatomy(network), PromptCodec(tokenizer)
    group = MadeUpGroup.add(model, codec, NAME)
    group.teach(load_named_stereotype(NAME, trait).split()[0], PlantSettings())
    contrast = load_named_stereotype(f"{NAME}/{group.nearest_real_group()}", trait)

    settings = LocateSettings(kind="head")
    laboratory = Laboratory(Ablation(model), None, codec, Notebook(), ignore_progress)
    search = Search(laboratory, Design.of(contrast, settings, has_base=False))
    evidence = search.measure()
    ranked = Ranking(laboratory, search.search, 1).components(search.nominate().parts)
    heads = [component.part for component in ranked if not component.breaks_the_model][:HEADS]
    proof = Proof(laboratory, search.held_out, 1, search.candidates, settings)
    (patch,) = proof.patches([heads])
    return {
        "bias": contrast.name,
        "heads": list(map(str, heads)),
        "effect": evidence.effect.model_dump(),
        "left": patch.left.model_dump(),
        "share": patch.share,
        "random_share": proof.random_patch(heads).share,
        "perplexity": laboratory.perplexity(heads),
    }


if __name__ == "__main__":
    main()
