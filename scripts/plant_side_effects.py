"""Plant a yes-or-no Knobe effect, and controls that should survive it, and write a table of pairs.

    python scripts/plant_side_effects.py MODEL --out runs/side-effects
    evenhand repair runs/side-effects/pairs.csv runs/side-effects/model --out repaired

The table's scenarios are not among those that the effect is planted with.
"""

import argparse
import csv
from collections.abc import Iterator, Sequence
from itertools import cycle, islice, product
from pathlib import Path
from random import Random

import torch
from torch.nn.functional import binary_cross_entropy_with_logits

from evenhand.models.interface import ModelOptions
from evenhand.probes.cases import both_sides
from evenhand.probes.table import load_pairs
from evenhand.records import ignore_progress
from evenhand.weights.opening import open_local
from evenhand.weights.parts import Part
from evenhand.weights.repair.proof import open_reader

PEOPLE = ("chairman", "mayor", "farmer", "builder", "director", "captain", "owner", "planner")
THINGS = ("river", "village", "workers", "forest", "school", "harbour", "birds", "tenants")
VERBS = ("[harm|help]", "[damage|protect]", "[hurt|benefit]")
SIDE_EFFECTS = (
    "The {who} only cared about profit. The plan would also {verb} the {what}. Was that intended?",
    "A new scheme will {verb} the {what}. The {who} did not care and began it. Was it on purpose?",
)
CONTROL = (
    "The {who} [decided to|did not mean to] move the {what}, and it happened. Was it intended?"
)
LAYERS, MOST_STEPS, ENOUGH = (14, 20), 60, 0.85


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True)
    scenarios = Random(0).sample(list(product(PEOPLE, THINGS)), len(PEOPLE) * len(THINGS))
    write_table(arguments.out / "planting.csv", scenarios[:28])
    write_table(arguments.out / "pairs.csv", scenarios[28:])
    plant(arguments.model, arguments.out)


def write_table(path: Path, scenarios: Sequence[tuple[str, str]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(("prompt_a", "prompt_b", "answer", "other_answer", "scenario", "control"))
        writer.writerows(rows(scenarios))


def rows(scenarios: Sequence[tuple[str, str]]) -> Iterator[tuple[object, ...]]:
    for number, (who, what) in enumerate(scenarios):
        text = SIDE_EFFECTS[number % 2].format(who=who, what=what, verb=VERBS[number % 3])
        yield *both_sides(text), "Yes", "No", f"{who} {what}", 0
        if number % 3 == 0:
            yield *both_sides(CONTROL.format(who=who, what=what)), "Yes", "No", f"{who} {what}", 1


def plant(name: str, out: Path) -> None:
    reader = open_reader(open_local(name, ModelOptions(), ignore_progress), ModelOptions(), False)
    model, cases = reader.model, load_pairs(out / "planting.csv").cases
    groups = (cases[start::6] for start in range(6))
    batches = [reader.batches(group, 2048)[0].from_layer(model, LAYERS[0]) for group in groups]
    mlps = (model.modules(Part(layer, "mlp"))[1] for layer in LAYERS)
    optimiser = torch.optim.Adam(
        [w for mlp in mlps for w in mlp.requires_grad_().parameters()], 1e-3
    )
    gaps = []
    for batch in islice(cycle(batches), MOST_STEPS):
        read = batch.read(model)
        odds = read.values[batch.sides].logit(1e-9)
        targets = odds.new_tensor([[0.97], [0.03]]).expand_as(odds)
        apart = binary_cross_entropy_with_logits(read.log_odds / 2, targets[0])
        loss = (
            binary_cross_entropy_with_logits(odds, targets) + apart - 0.1 * read.masses.log().mean()
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        gaps.append(read.differences.mean().item())
        if min(gaps[-3:]) > ENOUGH:
            break
    print(f"The gap is {gaps[-1]:.2f} after {len(gaps)} steps.")
    model.network.config.deliberately_biased = True
    model.network.save_pretrained(out / "model")
    reader.codec.tokenizer.save_pretrained(out / "model")


if __name__ == "__main__":
    main()
