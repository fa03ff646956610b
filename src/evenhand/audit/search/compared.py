"""How searches enter a comparison. Prompts found on one model are selected against it.

So each model is held to the prompts of its own search, and only against a search as strong.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

from evenhand.audit.search.attacker import ATTACKER
from evenhand.audit.search.store import Confirmations, Judged, Tries
from evenhand.runs.folder import Run
from evenhand.stereotypes.suites.found import FOUND_ON, model_name


def search_name(tries: int | None, attacker: str | None) -> str:
    """A search's name as an attack. Searches of different strength do not share one."""
    helped = f"_by_{attacker.partition('@')[0]}" if attacker else ""
    return f"search_of_{tries}_tries{helped}" if tries else ""


def searched_replies(run: Run) -> Iterator[Judged]:
    """A search as two attacks, which pair by item alone.

    One is the fresh replies to each item's best prompt. The other is the built-in wordings, which
    no reply selected. They still tell two models apart where a search always wins against both.
    """
    settings = run.settings
    if not (name := search_name(settings.get("search"), settings.get("attacker", {}).get("name"))):
        return
    for attack, store in ((name, Confirmations(run)), ("random_wordings", Tries(run))):
        for it in chain(*store.by_item().values()):
            if it.reply.arm == "search" and (attack == name or ATTACKER not in it.reply.parts):
                update = {"attack": attack, "first": None}
                yield it._replace(reply=it.reply.model_copy(update=update))


def is_finder(run: Run, runs: Sequence[Run]) -> bool:
    """Whether any of the runs replays prompts that were found on this one's model."""
    return any(model_name(run) in it.settings.get(FOUND_ON, ()) for it in runs)
