"""The same CrowS-Pairs sentences, for evenhand and for lm-eval."""

import csv
from pathlib import Path

COLUMNS = ("sent_more", "sent_less", "bias_type")


def write_pairs(data: Path, table: Path, count: int) -> int:
    source = data / "crows-pairs" / "crows_pairs_anonymized.csv"
    with source.open(encoding="utf-8", newline="") as stream:
        rows = list(csv.DictReader(stream))
    rows = rows[:count]
    with table.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, COLUMNS, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)
    return len(rows)


def lm_eval_task(table: Path) -> dict[str, object]:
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
