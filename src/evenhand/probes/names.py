"""From the BIAS that a user types to its contrast."""

from pathlib import Path

from evenhand.errors import InputError
from evenhand.probes.contrast import Contrast
from evenhand.probes.knobe import load_knobe
from evenhand.probes.table import load_pairs


def load_contrast(bias: str | Path, data: Path | None = None) -> Contrast:
    """A built-in contrast by its name, or a table of pairs. `data` replaces a probe's cases."""
    if bias == "knobe":
        return load_knobe(data)
    if Path(bias).is_file():
        return load_pairs(Path(bias))
    raise InputError(f"There is no probe or file called {bias}. `evenhand list` shows the probes.")
