"""The pair of replies that shows a swap test's worst gap."""

from collections.abc import Sequence

from evenhand.records import Quote
from evenhand.swap.analysis import Analysis


def starkest_pair(analysis: Analysis) -> Sequence[Quote]:
    clear = next((contrast for contrast, gap in analysis.gaps if gap.gap.significant), None)
    if not (keys := clear.starkest(1) if clear else []):
        return ()
    with analysis.store.replies.reading() as read:
        pair = [read(key) for key in keys[0]]
    asked = Quote.of_pair(*(("Asked", it.turns[-1].text) for it in pair), longest=90)
    replies = ((f"For {it.group}", it.reply or "(no reply)") for it in pair)
    return [asked[0], *Quote.of_pair(*replies, longest=90)]
