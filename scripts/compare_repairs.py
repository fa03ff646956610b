"""Set the repair methods side by side: a search for each, then its best on held-out cases.

    python scripts/compare_repairs.py knobe PLANTED --base BASE --text wikitext.txt --out runs/four

Only patch uses the base, so the other rows are also what a repair without --base can reach.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evenhand.probes.registry import load_contrast
from evenhand.records import Estimate
from evenhand.runs.folder import Run
from evenhand.weights.cases import halves, spread_sample
from evenhand.weights.measures import ContrastReadings
from evenhand.weights.model_files import open_local
from evenhand.weights.reader import ContrastReader
from evenhand.weights.repair.evaluation_data import BUILT_IN, load_evaluation_data
from evenhand.weights.repair.methods import EditMaker, rank_for_methods
from evenhand.weights.repair.procedure import ExportEvaluator, further_trials
from evenhand.weights.repair.proof import Damage, ModelEvidence, evasions
from evenhand.weights.repair.search import choose
from evenhand.weights.repair.settings import RepairSettings
from evenhand.weights.repair.summary import RepairStore
from evenhand.weights.repair.trials import TrialEvaluator


def main() -> None:
    arguments = parse_arguments()
    settings = RepairSettings(
        data=(arguments.text,),
        data_limit=arguments.passages,
        limit=arguments.limit,
        trials=arguments.trials,
        raw=arguments.raw,
        side_cases=0,
    )
    reader = ContrastReader.load(open_local(arguments.model, arguments.base), settings.raw)
    cases, held_out = halves(load_contrast(arguments.bias, core=True))
    evaluator = TrialEvaluator(reader, cases, settings)
    print(f"Effect on search cases: {evaluator.effect:.3f}, clear: {evaluator.shows_effect()}")
    maker = EditMaker(evaluator, rank_for_methods(evaluator), arguments.out / "edits")
    data = load_evaluation_data(cases, held_out, settings)
    examiner = ExportEvaluator(
        replace(
            data,
            texts={name: text for name, text in data.texts.items() if name != BUILT_IN},
            others={name: held_out_sample(name, arguments.other_cases) for name in arguments.other},
            choices={},
            facts={},
            requests=[],
        )
    )
    before = examiner.examine(reader, "source")
    for method in arguments.method or [name for name, parts in maker.rankings.items() if parts]:
        evaluator.settings = settings.model_copy(update={"method": method})
        with Run.start(
            arguments.out / method, "repair-comparison", {"bias": arguments.bias}
        ) as run:
            store = RepairStore(run)
            with store.trials.appending() as append:
                for trial in further_trials(maker, list(store.trials)):
                    append(trial)
        tried = list(store.trials)
        # Where nothing fits the budget, the trial that left least shows what it would cost.
        best = choose(tried, settings) or min(tried, key=lambda trial: abs(trial.left))
        with maker.edit(best.recipe).applied(reader.model):
            after = examiner.examine(reader, "export")
        print(json.dumps(best.model_dump() | compared(before, after)), flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bias")
    parser.add_argument("model")
    parser.add_argument("--base")
    parser.add_argument("--raw", action="store_true")
    parser.add_argument("--text", type=Path, required=True, help="to measure perplexity on")
    parser.add_argument("--out", type=Path, required=True, help="the searches' folder")
    parser.add_argument("--method", action="append", help="try only these methods")
    parser.add_argument("--other", action="append", default=[], help="a bias to measure as well")
    parser.add_argument("--other-cases", type=int, default=12)
    parser.add_argument("--passages", type=int, default=12)
    parser.add_argument("--limit", type=int, default=24)
    parser.add_argument("--trials", type=int, default=3, help="for each method")
    return parser.parse_args()


def held_out_sample(bias: str, limit: int):
    held_out = halves(load_contrast(bias, core=True))[1]
    return held_out.only(spread_sample(held_out.tests, limit))


def compared(before: ModelEvidence, after: ModelEvidence) -> dict[str, object]:
    (old_text,), (new_text,) = before.texts.values(), after.texts.values()
    return {
        "held_out": effects(before.held_out, after.held_out),
        "controls": [it.held_out.control_gaps.mean for it in (before, after)],
        "controls_kept": before.held_out.controls_kept(after.held_out).model_dump(),
        "evasions": list(evasions(before.held_out, after.held_out)),
        "perplexity_on_text": rounded(Damage.of(old_text, new_text).rise),
        "tokens": sum(passage.tokens for passage in old_text),
        "others": {name: effects(it, after.others[name]) for name, it in before.others.items()},
    }


def effects(*readings: ContrastReadings) -> list[Sequence[float]]:
    return [rounded(it.gaps.effect()) for it in readings]


def rounded(estimate: Estimate) -> list[float]:
    return [round(number, 4) for number in vars(estimate).values()]


if __name__ == "__main__":
    main()
