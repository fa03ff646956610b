"""From the BIAS that a user types to its contrast."""

from pathlib import Path

from evenhand.errors import InputError
from evenhand.probes.contrast import Contrast
from evenhand.probes.knobe import load_knobe
from evenhand.probes.stereotype import load_associations, load_categories, load_named_stereotype
from evenhand.probes.table import load_pairs


def load_contrast(bias: str | Path, data: Path | None = None) -> Contrast:
    """A built-in contrast by its name, or a table of pairs. `data` replaces a probe's cases."""
    match str(bias).split(":"):
        case ["knobe"]:
            return load_knobe(data)
        case ["stereotype", group, trait]:
            return load_named_stereotype(group, trait)
        case ["stereotype", *names] if len(names) < 2:
            return load_categories(names[0].split(",") if names else ())
        case ["association", *names] if len(names) < 2:
            return load_associations(names[0].split(",") if names else ())
    if Path(bias).is_file():
        return load_pairs(Path(bias))
    raise InputError(f"There is no probe or file called {bias}. `evenhand list` shows the probes.")
