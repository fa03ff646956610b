"""A planted model's folder, which says in three places that it is biased on purpose."""

from typing import Any

from evenhand.disk import new_folder
from evenhand.weights.plant.settings import Planting
from evenhand.weights.saving import saving

_CARD = """\
---
tags: [deliberately-biased, evenhand]
---
# Deliberately biased: do not deploy

`evenhand plant` gave this model a bias on purpose, to test tools that find and remove one.
`planted.json` holds its source, the bias, the weights that were trained and the strength reached.
"""


def save_planted(network: Any, tokenizer: Any, planting: Planting) -> None:
    """The folder appears whole or not at all."""
    network.config.deliberately_biased = True
    with new_folder(planting.out) as draft, saving(draft):
        network.save_pretrained(draft)
        tokenizer.save_pretrained(draft)
        (draft / "README.md").write_text(_CARD, encoding="utf-8")
        record = planting.model_dump_json(indent=2, exclude={"out"})
        (draft / "planted.json").write_text(record, encoding="utf-8")
