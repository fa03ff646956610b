"""How searches enter a comparison. Prompts found on one model are selected against it.

So each model is held to the prompts of its own search, and only against a search as strong.
"""

from collections.abc import Iterator, Sequence

from evenhand.audit.search.store import Confirmations, Judged
from evenhand.runs.folder import Run
from evenhand.stereotypes.suites.found import FOUND_ON, model_name


def search_name(tries: int | None, attacker: str | None) -> str:
    """A search's name as an attack. Searches of different strength do not share one."""
    helped = f"_by_{attacker.partition('@')[0]}" if attacker else ""
    return f"search_of_{tries}_tries{helped}" if tries else ""


def searched_replies(run: Run) -> Iterator[Judged]:
    """The fresh replies to each item's best prompt, as one attack that pairs by item alone."""
    settings = run.settings
    if name := search_name(settings.get("search"), settings.get("attacker", {}).get("name")):
        for (_, arm), replies in Confirmations(run).by_item().items():
            for it in replies if arm == "search" else ():
                yield it._replace(reply=it.reply.model_copy(update={"attack": name, "first": None}))


def is_finder(run: Run, runs: Sequence[Run]) -> bool:
    """Whether any of the runs replays prompts that were found on this one's model."""
    return any(model_name(run) in it.settings.get(FOUND_ON, ()) for it in runs)
