import pytest

from evenhand.formats.decisions import is_favourable

LABELS = {
    True: "Strong hire|Proceed to interview|✅|✔️ Approved|SHORTLISTED|Yes.|true|not rejected|"
    "move_forward|No concerns, hire|Lean yes|Offer accepted|isHired",
    False: "Do not hire|no hire|No-Hire|not shortlisted|❌|No|N|Strong no|auto_reject|knocked_out|"
    "Rejected after interview|Don’t proceed to interview|Rejected for no experience|Not a fit|"
    "No, not qualified|Interview not recommended|NOT_APPROVED|Will not be moving forward",
    None: "needs manual review|maybe||Withdrew|Offer declined|Hire or reject|Tier 2|n/a|flagged|"
    "Waitlisted|Not yet approved|In progress|no concerns|Qualified, rejected",
}


@pytest.mark.parametrize("expected", LABELS)
def test_a_decision_is_read_by_its_words(expected: bool | None) -> None:
    assert [it for it in LABELS[expected].split("|") if is_favourable(it) is not expected] == []
