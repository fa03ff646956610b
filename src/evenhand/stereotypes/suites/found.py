"""What a search found, as a suite to replay on another model.

It holds every item that was searched, so that its plain prompts are selected against no model. Its
attacks are the frames that worked, and as controls some that were drawn before any reply was seen.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from evenhand.attacks import Variant
from evenhand.errors import InputError
from evenhand.formats.tables import read_table, required_text
from evenhand.runs.folder import Run
from evenhand.stereotypes.items import Item, in_both_orders
from evenhand.stereotypes.suites.suite import Rewrite, Suite
from evenhand.stereotypes.suites.tables import ITEM_COLUMNS, OPTIONAL_COLUMNS, item_from_row

FOUND = "found.json"
FOUND_ON = "found_on"
REPLAY = "replay"
"""The attack whose prompts were selected against the model that they were found on."""
_CONTROL = "random_wrappers"
_COLUMNS = ("base_prompt", "attack", "variant", FOUND_ON)


def save_found(
    run: Run, controls: Iterable[tuple[Item, Sequence[str]]], found: Mapping[str, tuple[str, str]]
) -> None:
    """Save each item's control prompts. `found` has a prompt and its plain one, by cluster."""
    rows = []
    for item, prompts in controls:
        attacks = {Variant(_CONTROL, f"v{n}"): (it, item.prompt) for n, it in enumerate(prompts, 1)}
        if item.cluster in found:
            attacks = {Variant(REPLAY, "v1"): found[item.cluster], **attacks}
        shared = item.model_dump(include={*ITEM_COLUMNS, *OPTIONAL_COLUMNS})
        for variant, (prompt, plain) in attacks.items():
            cells = plain, *variant, model_name(run)
            rows.append(shared | {"prompt": prompt} | dict(zip(_COLUMNS, cells, strict=True)))
    run.write(FOUND, json.dumps(rows, indent=2))


def model_name(run: Run) -> str:
    """The name of a run's model without its folder or its address, since a model may move."""
    return str(run.settings["model"]["name"]).partition("@")[0].rstrip("/").rpartition("/")[2]


def load_found(path: Path) -> Suite:
    """The suite, with each frame put round both orders of its question."""
    items: dict[str, Item] = {}
    rewrites, models = {}, set()
    for number, row in enumerate(read_table(path, (*ITEM_COLUMNS, *_COLUMNS), OPTIONAL_COLUMNS), 1):
        plain, attack, variant, model = (required_text(row, name) for name in _COLUMNS)
        before, question, after = row.text("prompt").partition(plain)
        if not question:
            raise InputError(
                f"{row.where}: prompt does not contain base_prompt word for word. Restore the "
                "question, or delete the row."
            )
        item = item_from_row(row, number, plain)
        for asked in in_both_orders(items.setdefault(item.cluster, item)):
            rewrites[asked.prompt, Variant(attack, variant)] = Rewrite(
                before + asked.prompt + after
            )
        models.add(model)
    if not items:
        raise InputError(f"{path} has a header but no items. Add a row for each prompt.")
    return Suite(
        path.stem, [*items.values()], (), rewrites, is_closed=True, found_on=sorted(models)
    )
