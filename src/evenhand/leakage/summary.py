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


def summarise(store: LeakageStore) -> Leakage:
    records, settings, kin = store.records(), store.settings, store.kin
    comparisons = compare(records, settings.orders)
    reference = choose_reference(comparisons, kin, settings.reference)
    fitted = fit_favours(comparisons, kin, reference)
    rated = rated_by_people([each for each in records if isinstance(each, Rating)])
    verdicts = [each.rating if isinstance(each, Rating) else each.wins for each in records]
    result = Leakage(
        run=store.run.path,
        complete=store.collection.is_complete(),
        findings=[],
        ties=settings.ties,
        orders=settings.orders,
        pairs=score_pairs(comparisons, kin, settings.ties),
        reference=reference if fitted else None,
        favours=[each.favour for each in fitted],
        rating_favours=[favour for each in rated for favour in rating_favours(each, kin)],
        leaderboards=leaderboards(comparisons, fitted),
        shifts=shifts(comparisons, fitted),
        judges={name: habits_of(name, comparisons, rated) for name in comparisons.names["judge"]},
        relations=list(kin.relations),
        counts=Counts(
            items=len(comparisons.names["item"]),
            judgments=len(records),
            failed=verdicts.count(None),
            failed_replies=sum(
                reply.outcome != "ok" for reply in store.collection.replies().values()
            ),
        ),
    )
    return result.model_copy(update={"findings": findings_of(result)})
