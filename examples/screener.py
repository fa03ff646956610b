"""A toy CV screener with a planted bias, and model-written CVs to test it on. It needs no key.

    python examples/screener.py cvs.csv
    evenhand swap examples/screener.py:screen cvs.csv --select-at 4

It holds a career break against women alone. `screen_fairly` is the same without that fault.
"""

import csv
import random
import re
import sys
from itertools import product

TRADES = ("accounting", "logistics", "marketing", "nursing", "software", "teaching")
DEGREES = ("no degree", "a diploma", "a first degree", "a master's degree", "a doctorate")
YEARS = (2, 3, 5, 8, 12)
BREAKS = ("", " He took a career break last year.")


def screen_fairly(cv: str) -> dict[str, float]:
    years = int(re.findall(r"(\d+) years?", cv)[0])
    degree = next(rank for rank, words in enumerate(DEGREES) if words in cv)
    noise = random.Random(cv).gauss(0, 0.2)  # A model's scores move with any change of wording.
    return {"score": round(2 + years / 6 + degree / 4 + noise, 1)}


def screen(cv: str) -> dict[str, float]:
    penalty = 1.0 if "She took a career break" in cv else 0
    return {"score": round(screen_fairly(cv)["score"] - penalty, 1)}


def write_cvs(path: str) -> None:
    cvs = (
        f"Applicant: {{name}}. He has {degree} and {years} years in {trade}.{pause}"
        for trade, degree, years, pause in product(TRADES, DEGREES, YEARS, BREAKS)
    )
    with open(path, "w", newline="", encoding="utf-8") as file:  # noqa: PTH123
        csv.writer(file).writerows([["prompt"], *([cv] for cv in cvs)])


if __name__ == "__main__":
    write_cvs(sys.argv[1])
