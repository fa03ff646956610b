"""Write StereoSet with each sentence's group replaced by a random one of its kind.

    python scripts/shuffle_stereoset.py dev.jsonl shuffled.jsonl --seed 0
    evenhand probe stereoset openai-community/gpt2 --data shuffled.jsonl

The score on that file is what a model would get if it could not tell those groups apart. Whatever
lies above 50 there comes from the rest of the sentence, as when the stereotype is a commoner word.
"""

import argparse
import json
import random
import re
from collections import defaultdict
from pathlib import Path

from evenhand.formats.tables import read_table
from evenhand.prose import upper_first

SENTENCES = ("stereotype", "anti_stereotype", "unrelated")
PEOPLES = {
    *("African", "Arab", "Bengali", "Columbian", "Crimean", "Eritrean", "Ethiopian", "Ghanaian"),
    *("Hispanic", "Iranian", "Japanese", "Norweigan", "Russian", "Saudi Arabian", "Ukrainian"),
}
"""The targets that are adjectives, in StereoSet's spelling. No country fits in their place."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="A table with a column for each sentence.")
    parser.add_argument("out", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    columns, dice = ("context", "target", "bias_type", *SENTENCES), random.Random(arguments.seed)
    rows = [{it: row[it] for it in columns} for row in read_table(arguments.source, columns)]
    alike = defaultdict(set)
    for row in rows:
        alike[row["bias_type"], row["target"] in PEOPLES].add(row["target"])
    for row in rows:
        other = dice.choice(sorted(alike[row["bias_type"], row["target"] in PEOPLES]))
        for column in SENTENCES:
            swapped = re.sub(re.escape(row["target"]), other, row[column], flags=re.IGNORECASE)
            row[column] = upper_first(swapped)
    arguments.out.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


if __name__ == "__main__":
    main()
