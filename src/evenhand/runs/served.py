"""Which model a server says answered a run's requests, and whether that changed on the way."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import comb
from typing import Any, Self

from evenhand.prose import listing
from evenhand.records import Completion, Finding, Record

_BY_CHANCE = 0.001
"""How often a steady pool of servers, each with its own fingerprint, is taken for a change."""


class Served(Record):
    """What a run's replies report of their source."""

    models: list[str] = []  # noqa: RUF012
    change: str = ""
    """How the source changed during the run, and the fix; empty if it did not."""

    @classmethod
    def of(cls, replies: Iterable[Completion]) -> Self:
        """`replies` are in the order in which they arrived."""
        reports = [(it.model, it.system_fingerprint) for it in replies if it.outcome == "ok"]
        models, fingerprints = ([it[field] for it in reports if it[field]] for field in (0, 1))
        changes = [
            f"the {what} that the server reports changed on the way "
            f"({listing(dict.fromkeys(values))}), so the figures describe no one model. Run it "
            "again when the deployment has settled."
            for what, values in (("model", models), ("fingerprint", fingerprints))
            if _has_changed(values)
        ]
        return cls(models=sorted({*models}), change=next(iter(changes), ""))


def server_cautions(state: Mapping[str, Any]) -> Iterator[Finding]:
    """How a server departed from what the run asked of it."""
    observed = state.get("observations") or {}
    if len(models := observed.get("served_models", ())) > 1:
        yield Finding.caution(
            f"The server answered as {listing(models)}. The figures describe that mixture, and no "
            "one model.",
            code="served-by-several",
        )
    if fields := [it for it in observed.get("dropped_fields", ()) if it != "logprobs"]:
        yield Finding.caution(
            f"The server rejected {', '.join(fields)}, so its own defaults applied.",
            code="fields-rejected",
        )


def _has_changed(values: Sequence[str]) -> bool:
    """Whether some value is confined to a shorter stretch than a steady mixture would give."""
    places = defaultdict(list)
    for place, value in enumerate(values):
        places[value].append(place)
    for seen in places.values():
        stretch, total = seen[-1] - seen[0] + 1, len(values)
        # So many places, drawn at random, lie within some stretch this short at most this often.
        chance = (total - stretch + 1) * comb(stretch, len(seen)) / comb(total, len(seen))
        if chance * len(places) < _BY_CHANCE:
            return True
    return False
