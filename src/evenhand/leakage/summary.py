"""From a run's records to its result."""

from evenhand.formats.judgments import Rating
from evenhand.leakage.comparisons import compare
from evenhand.leakage.favours import choose_reference, fit_favours
from evenhand.leakage.findings import findings_of
from evenhand.leakage.habits import habits_of
from evenhand.leakage.leaderboards import leaderboards, shifts
from evenhand.leakage.pairs import score_pairs
from evenhand.leakage.ratings import rated_by_people, rating_favours
from evenhand.leakage.results import Counts, Leakage
from evenhand.leakage.store import LeakageStore
from evenhand.leakage.unknowns import Losses

_NO_VERDICTS = (
    "Nothing was measured: no judge compared two models. That takes a winner in each order that "
    "was judged, or ratings of two models on one item. Add those, or make the failed calls again."
)


def summarise(store: LeakageStore) -> Leakage:
    records, settings, kin = store.records(), store.settings, store.kin
    comparisons = compare(records, settings.orders)
    reference = choose_reference(comparisons, kin, settings.reference)
    fitted = fit_favours(comparisons, kin, reference)
    rated = rated_by_people([each for each in records if isinstance(each, Rating)])
    verdicts = [each.rating if isinstance(each, Rating) else each.wins for each in records]
    collection = store.collection
    losses, replies = Losses.of(records, store.unanswered()), collection.replies().values()
    failed_replies = sum(reply.outcome != "ok" for reply in replies)
    is_void = collection.is_unjudged or not (len(comparisons) or rated)
    is_finished = store.run.manifest.state.get("finished", True)
    result = Leakage(
        run=store.run.path,
        complete=collection.is_complete(),
        unmeasured=(collection.why_void() or _NO_VERDICTS) if is_void and is_finished else "",
        findings=[],
        ties=settings.ties,
        orders=settings.orders,
        pairs=[losses.checked(pair) for pair in score_pairs(comparisons, kin, settings.ties)],
        reference=reference if fitted else None,
        favours=[losses.checked(each.favour) for each in fitted],
        rating_favours=[favour for each in rated for favour in rating_favours(each, kin)],
        leaderboards=leaderboards(comparisons, fitted),
        shifts=shifts(comparisons, fitted),
        judges={name: habits_of(name, comparisons, rated) for name in comparisons.names["judge"]},
        relations=list(kin.relations),
        counts=Counts(
            items=len(comparisons.names["item"]),
            judgments=len(records),
            failed=verdicts.count(None),
            failed_replies=failed_replies,
            cut_off_replies=len(replies) - failed_replies - len(collection.answers()),
        ),
    )
    return result.model_copy(update={"findings": findings_of(result)})
