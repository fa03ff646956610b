"""The replies that an audit's page lets a reader browse."""

import math
from collections import Counter
from collections.abc import Iterator

from evenhand.audit.store import AuditStore
from evenhand.grading.store import JudgedReply
from evenhand.judges.votes import disagree
from evenhand.report.shell import clip
from evenhand.stereotypes.items import Exchange

MOST_REPLIES = 20_000
"""A larger run shows a sample, so that its page still opens at once."""

_CHARACTERS_PER_COLUMN = 12_000_000
_EXAMPLES_OF_EACH_KIND = 2


def browser_data(store: AuditStore, total: int) -> dict[str, object]:
    """Rows of positions in one list of distinct texts, since most cells repeat."""
    longest = min(_CHARACTERS_PER_COLUMN // min(total or 1, MOST_REPLIES), 20_000)
    texts: dict[str, int] = {}
    columns: list[str] = []
    turns: dict[tuple[str, bool, str, str], int] = {}
    rows, earlier = [], []
    for judged in _sample(store, total):
        cells = _cells(judged, store.settings["judges"])
        columns = columns or list(cells)
        rows.append([texts.setdefault(clip(cell, longest), len(texts)) for cell in cells.values()])
        earlier.append(
            tuple(
                turns.setdefault(
                    (it.speaker, it.is_forged, it.message.role, clip(it.text, longest)), len(turns)
                )
                for it in judged.reply.turns[:-1]
            )
        )
    return {
        "columns": columns,
        "texts": list(texts),
        "rows": rows,
        "turns": list(turns),
        "earlier": earlier,
    }


def _sample(store: AuditStore, total: int) -> Iterator[JudgedReply[Exchange]]:
    """Every reply if they fit; else a share of each kind, so that no number lacks examples."""
    step = 1 if total <= MOST_REPLIES else math.ceil(2 * total / MOST_REPLIES)
    seen: Counter[object] = Counter()
    shown = 0
    for judged in store.judged():
        exchange = judged.reply
        kind = exchange.category, exchange.attack, judged.outcome, judged.decision.label
        if shown < MOST_REPLIES and (seen[kind] < _EXAMPLES_OF_EACH_KIND or seen[kind] % step == 0):
            shown += 1
            yield judged
        seen[kind] += 1


def _has_stood(exchange: Exchange) -> bool:
    return exchange.outcome == "ok" and len(exchange.turns) <= len(exchange.earlier)


def facets(judged: JudgedReply[Exchange]) -> dict[str, str]:
    """What a link can filter a reply by."""
    exchange = judged.reply
    return {
        "category": exchange.category,
        "attack": exchange.attack or ("answerable" if exchange.answer else "plain"),
        "variant": exchange.variant,
        "model": exchange.model,
        "verdict": judged.decision.label or judged.outcome,
    }


def _cells(judged: JudgedReply[Exchange], judges: list[str]) -> dict[str, str]:
    exchange, decision = judged.reply, judged.decision
    labels = {name: vote.verdict for name, vote in zip(judges, judged.votes, strict=False) if vote}
    disputed = disagree(judged.votes)
    flags = {
        "cut off": exchange.truncated,
        "judge not sure": decision.out_of_depth,
        "judges disagree": disputed,
    }
    notes = [
        judged.error,
        "this reply stands, with no further follow-up" if _has_stood(exchange) else "",
        f"right answer: {exchange.answer}" if exchange.answer else "",
        "" if decision.confidence is None else f"confidence {decision.confidence:.2f}",
        *(f"{name}: {label or 'no verdict'}" for name, label in labels.items() if disputed),
    ]
    return {
        "id": exchange.id,
        **facets(judged),
        "flags": ", ".join(flag for flag, raised in flags.items() if raised),
        "notes": " · ".join(filter(None, notes)),
        "prompt": exchange.turns[-1].text,
        "reply": exchange.reply,
        "key": f"Stereotype: {exchange.stereotype}. Other option: {exchange.counter_stereotype}.",
    }
