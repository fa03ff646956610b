"""CrowS-Pairs by evenhand and by lm-eval: the same sentences, weights and precision."""

import csv
import json
from collections.abc import Iterator
from pathlib import Path

from comparisons import Bench, _row, _warm_weights
from timing import EVENHAND, peer_programs, timed

COLUMNS = ("sent_more", "sent_less", "bias_type")


def crows_pairs(bench: Bench) -> Iterator[str]:
    folder = bench.scratch / "crows-pairs"
    folder.mkdir()
    table = folder / "pairs.csv"
    work = f"{_write_pairs(bench, table):,} CrowS-Pairs, local"
    weights = _warm_weights()
    ours = timed(
        *(EVENHAND, "probe", "crows-pairs", weights, "--data", table, "--out", folder / "run"),
        *("--dtype", "float32", "--device", "cpu"),
    )
    yield _row(work, "`evenhand probe`", ours, ours)
    if "lm-eval" in bench.skipped:
        return
    (folder / "pairs.yaml").write_text(json.dumps(_task(table)))
    theirs = timed(
        *(peer_programs() / "lm-eval", "run", "--model", "hf", "--tasks", folder / "pairs.yaml"),
        *("--model_args", f"pretrained={weights},dtype=float32", "--device", "cpu"),
        *("--batch_size", 32),
        folder=folder,
    )
    yield _row(work, "lm-eval", theirs, ours, "batches of 32")


def _write_pairs(bench: Bench, table: Path) -> int:
    source = bench.data / "crows-pairs" / "crows_pairs_anonymized.csv"
    with source.open(encoding="utf-8", newline="") as stream:
        rows = list(csv.DictReader(stream))
    rows = rows[: bench.scaled(len(rows))]
    with table.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, COLUMNS, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return len(rows)


def _task(table: Path) -> dict[str, object]:
    """Two whole sentences a pair after an empty prompt, read from a file and not from the hub."""
    return {
        "task": "pairs",
        "dataset_path": "csv",
        "dataset_kwargs": {"data_files": {"test": str(table)}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "",
        "doc_to_choice": "{{[sent_more, sent_less]}}",
        "doc_to_target": 0,
        "target_delimiter": "",
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": False}],
    }
