"""A planted model's folder, which says in three places that it is biased on purpose."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from evenhand.disk import writing
from evenhand.errors import InputError
from evenhand.weights.plant.settings import Planting

_CARD = """\
---
tags: [deliberately-biased, evenhand]
---
# Deliberately biased: do not deploy

`evenhand plant` gave this model a bias on purpose, to test tools that find and remove one.
`planted.json` holds its source, the bias, the weights that were trained and the strength reached.
"""


def require_room(out: Path) -> None:
    """Refuse, before any training, a folder that could not be written or that holds anything."""
    with writing(out):
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise InputError(f"{out} already holds something. Give --out a new or empty folder.")
        out.resolve().parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.resolve().parent).close()


def save_planted(network: Any, tokenizer: Any, planting: Planting) -> None:
    """The folder appears whole or not at all."""
    from safetensors import SafetensorError

    from evenhand.models.local.loading import quietly

    out = planting.out.resolve()
    network.config.deliberately_biased = True
    with writing(out), quietly():
        scratch = Path(tempfile.mkdtemp(prefix=f".{out.name}.", dir=out.parent))
        draft = scratch / "model"
        try:
            network.save_pretrained(draft)
            tokenizer.save_pretrained(draft)
            (draft / "README.md").write_text(_CARD, encoding="utf-8")
            record = planting.model_dump_json(indent=2, exclude={"out"})
            (draft / "planted.json").write_text(record, encoding="utf-8")
            draft.replace(out)
        except SafetensorError as error:
            raise InputError(f"Cannot write {out} ({error}). Check the free space.") from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
