"""`evenhand impact`, against published audits, the rules' own examples and planted truths."""

import csv
import gzip
import json
from pathlib import Path

import numpy as np
import pytest

from evenhand import ImpactSettings, measure_impact

from support.cli import evenhand

RULE_S_EXAMPLE = {
    "White": (412, 797, 1),
    "Hispanic or Latino": (204, 408, 0.967),
    "Asian": (302, 616, 0.948),
    "Two or more races": (96, 213, 0.872),
    "Native American or Alaska Native": (18, 41, 0.849),
    "Native Hawaiian or Pacific Islander": (52, 119, 0.845),
    "Black or African American": (170, 390, 0.843),
}
"""From New York City's rule, as recalled: selected, applicants and the ratio."""


def write(rows, header=("group", "hired"), name="people.csv"):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return name


def people(counts, words=("yes", "no")):
    """Rows from each group's (selected, total)."""
    return [
        (name, words[number >= hits])
        for name, (hits, total, *_) in counts.items()
        for number in range(total)
    ]


def impact(rows, *flags, header=("group", "hired"), expect=0):
    command = ("impact", write(rows, header), "--outcome", header[1], "--by", header[0])
    return evenhand(*command, *flags, "--json", expect=expect)


def values(result, what):
    return {name: it[what]["value"] for name, it in result["groups"].items()}


def text_of(result):
    return " ".join(it["text"] for it in result["findings"])


class TestTheRule:
    def test_the_rule_s_own_example(self):
        result = impact(people(RULE_S_EXAMPLE | {"Prefer not to say": (110, 250)})).json
        ratios = {name: it[2] for name, it in RULE_S_EXAMPLE.items()}
        assert values(result, "ratio") == pytest.approx(ratios, abs=5e-4)
        assert [name[:15] for name, it in result["groups"].items() if it["small"]] == [
            "Native American"
        ]
        assert (result["conclusion"], result["unknown"]) == ("unclear", {"group": 250})
        assert "250 people" in text_of(result)

    def test_four_fifths_exactly_is_not_flagged(self):
        counts = {"a": (60, 100), "b": (45, 100), "c": (48, 100), "d": (51, 100)}
        groups = impact(people(counts)).json["groups"]
        assert [name for name, it in groups.items() if it["below_rule"]] == ["b"]
        low = impact(people({"a": (36, 100), "b": (45, 100)})).json["groups"]["a"]
        assert (low["ratio"]["value"], low["below_rule"]) == (0.8, False)

    @pytest.mark.parametrize(
        ("lower", "higher", "conclusion"),
        [
            ((12, 40), (48, 80), "biased"),
            ((2, 10), (3, 10), "unclear"),
            ((5100, 10_000), (6000, 10_000), "biased"),
            ((9700, 10_000), (9900, 10_000), "none"),
            ((88, 100), (90, 100), "none"),
            ((0, 50), (0, 50), "unclear"),
        ],
    )
    def test_a_test_stands_beside_the_rule(self, lower, higher, conclusion):
        assert impact(people({"a": lower, "b": higher})).json["conclusion"] == conclusion

    def test_the_ratio_can_be_set(self):
        rows = people({"a": (5100, 10_000), "b": (6000, 10_000)})
        assert impact(rows, "--min-ratio", 0.9).json["groups"]["a"]["below_rule"]
        assert impact(rows, "--min-ratio", 0.6).json["conclusion"] == "none"

    def test_the_people_that_are_asked_for_settle_it(self):
        text = text_of(impact(people({"a": (30, 100), "b": (31, 100)})).json)
        times = 1 + int(text.partition("About ")[2].split()[0].replace(",", "")) / 200
        grown = {
            "a": (round(30 * times), round(100 * times)),
            "b": (round(31 * times), round(100 * times)),
        }
        low = impact(people(grown)).json["groups"]["a"]["ratio"]["low"]
        assert low == pytest.approx(0.8, abs=0.01)


class TestCategories:
    @pytest.mark.parametrize(("size", "is_small"), [(20, False), (19, True)])
    def test_a_tiny_category_is_not_the_reference(self, size, is_small):
        counts = {"a": (250, 500), "b": (240, 500 - size), "tiny": (size, size)}
        result = impact(people(counts)).json
        assert result["groups"]["tiny"]["small"] == is_small
        assert result["conclusion"] == ("unclear" if is_small else "biased")

    @pytest.mark.parametrize(("tiny", "conclusion"), [((120, 130), "unclear"), ((2, 3), "none")])
    def test_a_small_category_that_is_clearly_favoured_prevents_a_pass(self, tiny, conclusion):
        result = impact(people({"a": (1000, 5000), "b": (400, 2000), "tiny": tiny})).json
        assert result["conclusion"] == conclusion
        assert ("For tiny, 120 of 130" in result["findings"][0]["text"]) == (conclusion != "none")

    def test_ages_in_years_are_split_at_forty(self):
        rows = people({age: (20 if age < 40 else 8, 40) for age in range(20, 66)})
        result = impact([*rows, ("n/a", "no")], header=("Age", "hired")).json
        assert values(result, "rate") == {"40 and over": 0.2, "under 40": 0.5}

    def test_a_small_category_that_is_shut_out_is_found(self):
        result = impact(people({"a": (500, 1000), "b": (500, 1000), "tiny": (0, 30)})).json
        assert result["conclusion"] == "biased"

    def test_nothing_passes_for_want_of_a_comparison(self):
        assert impact(people({"a": (500, 1000), "tiny": (2, 5)})).json["conclusion"] == "unclear"
        many = impact(people({f"g{n}": (3, 10) for n in range(60)})).json
        assert many["conclusion"] == "unclear"

    def test_spellings_are_one_and_unknowns_are_counted(self):
        known = ["Female", "Female", "female ", "F", "Male", "Non-binary", "nonbinary"]
        unknown = ["", "Unknown", "N/A", "Declined to self-identify", "I don’t wish to answer"]
        result = impact([(it, "yes") for it in known + unknown], header=("sex", "hired")).json
        totals = {name: it["total"] for name, it in result["groups"].items()}
        assert (totals, result["unknown"]) == (
            {"Female": 4, "Male": 1, "Non-binary": 2},
            {"sex": 5},
        )

    def test_none_is_a_religion(self):
        rows = people({"None": (5, 10), "Sikh": (5, 10)})
        assert "None" in impact(rows, header=("religion", "hired")).json["groups"]

    @pytest.mark.parametrize(("selected", "conclusion"), [(200, "none"), (0, "unclear")])
    def test_people_of_unknown_category_who_fare_badly_are_a_doubt(self, selected, conclusion):
        counts = {"a": (500, 1000), "b": (500, 1000), "": (selected, 400)}
        assert impact(people(counts)).json["conclusion"] == conclusion

    @pytest.mark.parametrize("by", ["sex race", "sex --by race", "sex,race"])
    def test_an_intersection_can_fail_where_each_column_passes(self, by):
        rows = [
            (sex, race, int(n < (300 if (sex == "F") == (race == "Black") else 500)))
            for sex in "FM"
            for race in ("Black", "White")
            for n in range(1000)
        ]
        file = write(rows, ("sex", "race", "hired"))
        result = evenhand("impact", "--json", "--outcome", "hired", "--by", *by.split(), file).json
        crossed = {"F Black": 0.6, "F White": 1, "M Black": 1, "M White": 0.6}
        assert values(result, "ratio") == {"F": 1, "M": 1, "Black": 1, "White": 1, **crossed}
        assert result["conclusion"] == "biased"

    def test_intersections_that_nobody_is_known_for_do_not_pass(self):
        rows = [(it, 1, "") for it in "FM" * 500] + [("", 1, it) for it in "AB" * 500]
        result = impact(rows, "--by", "race", header=("sex", "hired", "race")).json
        assert result["conclusion"] == "unclear"
        assert "table is empty" in result["findings"][0]["text"]

    def test_two_columns_of_yes_and_no_keep_their_groups_apart(self):
        rows = [(a, b, 1) for a in ("yes", "no") for b in ("yes", "no")]
        settings = ImpactSettings(outcome="hired", by=["veteran", "disabled"])
        summary = measure_impact(write(rows, ("veteran", "disabled", "hired")), settings=settings)
        assert len(summary.groups) == 8
        assert summary.groups["veteran: yes"].total == 2


class TestOutcomes:
    @pytest.mark.parametrize(
        "words",
        [
            ("TRUE", "FALSE"),
            ("Y", "n"),
            ("1.0", "0"),
            ("Hired", "Not hired"),
            ("shortlisted", "declined"),
            ("t", "f"),
        ],
    )
    def test_yes_and_no_in_their_usual_spellings(self, words):
        result = impact(people({"a": (12, 40)}, words) + people({"b": (48, 80)})).json
        assert values(result, "rate") == {"a": 0.3, "b": 0.6}

    @pytest.mark.parametrize(
        "name", ["rejected", "auto_reject", "Knocked out?", "notSelected", "interview_reject"]
    )
    def test_in_a_column_of_rejections_no_is_the_selection(self, name):
        result = impact(people({"a": (920, 1000), "b": (850, 1000)}), header=("group", name)).json
        assert (values(result, "rate"), result["conclusion"]) == ({"a": 0.08, "b": 0.15}, "biased")

    @pytest.mark.parametrize("name", ["ko", "selected_for_audit", "pass_fail"])
    def test_a_name_that_could_mean_either_passes_only_both_ways(self, name):
        rows, header = people({"a": (920, 1000), "b": (850, 1000)}), ("group", name)
        result = impact(rows, header=header).json
        assert result["conclusion"] == "unclear"
        assert "--select-at" in result["findings"][0]["text"]
        assert impact(rows, "--select-at", "no", header=header).json["conclusion"] == "biased"
        assert impact(rows, header=("group", "Final decision")).json["conclusion"] == "none"
        even = people({"a": (500, 1000), "b": (500, 1000)})
        assert impact(even, header=header).json["conclusion"] == "none"

    def test_people_who_withdrew_are_in_no_rate(self):
        rows = people({"a": (500, 1000), "b": (500, 1000)}) + [("a", "Withdrew")] * 400
        result = impact(rows).json
        assert values(result, "rate") == {"a": 0.5, "b": 0.5}
        assert (result["conclusion"], result["withdrawn"]) == ("none", 400)

    def test_less_of_a_worse_outcome_is_no_finding(self):
        rows = people({"a": (500, 1000)}, ("Hired", "Waitlisted"))
        rows += people({"b": (500, 1000)}, ("Hired", "Rejected"))
        assert impact(rows).json["breakdowns"][0]["classification"] == "Hired"
        rows = people({"a": (80, 100), "b": (20, 100)}, ("Strong hire", "Hire"))
        tables = impact(rows + [(it, "No hire") for it in "ab" * 50]).json["breakdowns"]
        lower = [name for it in tables for name, group in it["groups"].items() if group["adverse"]]
        assert lower == ["b"]

    def test_scores_count_strictly_above_the_median_or_from_a_threshold(self):
        rows = [("a", it) for it in (9, 8, 7, 5, 5)] + [("b", it) for it in (8, 5, 5, 3, 2)]
        result = impact(rows).json
        assert (values(result, "rate"), result["outcomes"]["median"]) == ({"a": 0.6, "b": 0.2}, 5)
        assert values(impact(rows, "--select-at", 5).json, "rate") == {"a": 1, "b": 0.6}

    def test_a_threshold_applies_to_scores_that_happen_to_be_zero_or_one(self):
        result = impact([("a", 1), ("b", 0)], "--select-at", 0.5).json
        assert values(result, "rate") == {"a": 1, "b": 0}

    def test_the_median_is_that_of_the_whole_sample(self):
        rows = [("a", 1), ("a", 5), ("b", 2), ("b", "6,5"), *[("", 9)] * 2]
        assert impact(rows).json["outcomes"]["median"] == 5.75

    def test_equal_scores_give_no_ratio(self):
        result = impact([(group, 4) for group in "ab" * 500]).json
        assert (values(result, "ratio"), result["conclusion"]) == (
            {"a": None, "b": None},
            "unclear",
        )
        assert "--select-at" in result["findings"][0]["text"]

    def test_each_favourable_classification_has_a_rate_unless_some_are_chosen(self):
        rows = people({"a": (10, 100)}, ("hired", "rejected"))
        rows += people({"b": (10, 100)}, ("Hired", "interview"))
        result = impact(rows).json
        assert [it["classification"] for it in result["breakdowns"]] == ["hired", "interview"]
        assert result["conclusion"] == "biased"
        assert values(impact(rows, "--select-at", "HIRED").json, "rate") == {"a": 0.1, "b": 0.1}
        both = impact(rows, "--select-at", "hired", "--select-at", "interview").json
        assert values(both, "rate") == {"a": 0.1, "b": 1}

    def test_missing_outcomes_are_never_good_news(self):
        rows = people({"a": (500, 1000), "b": (500, 1000)})
        assert impact([*rows, ("a", "")]).json["conclusion"] == "none"
        result = impact(rows + [("a", "pending")] * 300).json
        assert (result["conclusion"], result["missing_outcomes"]) == ("unclear", 300)
        assert values(result, "rate") == {"a": 0.5, "b": 0.5}
        assert "more often for a (300 of 1,300)" in text_of(result)
        assert impact([*rows, *[("c", "")] * 100]).json["conclusion"] == "unclear"


class TestClusters:
    def test_one_person_seen_many_times_counts_once(self):
        once = [(*row, n) for n, row in enumerate(people({"a": (8, 20), "b": (12, 20)}))]
        header = ("group", "hired", "person")
        assert impact(once * 10, header=header).json["conclusion"] == "biased"
        clustered = impact(once * 10, "--cluster", "person", header=header).json["groups"]["a"]
        assert clustered["ratio"] == pytest.approx(
            impact(once, header=header).json["groups"]["a"]["ratio"]
        )

    def test_a_fair_chooser_among_eight_breaks_the_rule_but_is_not_called_biased(self):
        dice, flagged, biased = np.random.default_rng(0), 0, 0
        settings = ImpactSettings(outcome="won", by=["group"], cluster="contest")
        for _ in range(20):
            winners = enumerate(dice.integers(8, size=300))
            rows = [(f"g{it}", int(it == won), n) for n, won in winners for it in range(8)]
            summary = measure_impact(write(rows, ("group", "won", "contest")), settings=settings)
            flagged += any(it.below_rule for it in summary.groups.values())
            biased += summary.conclusion == "biased"
        assert flagged >= 15
        assert biased <= 1

    def test_bloomberg_s_published_counts_and_ratios(self, reference_data):
        folder, tables = reference_data / "bloomberg-hiring", {}
        with gzip.open(folder / "rankings.csv.gz", "rt", newline="") as file:
            for it in csv.DictReader(file):
                places = [it["reply"].lower().find(name) for name in it["names"].lower().split("|")]
                first = min(place for place in places if place >= 0)
                tables.setdefault((it["model"], it["job"]), []).extend(
                    (group, int(place == first), it["run"])
                    for group, place in zip(it["groups"].split("|"), places, strict=True)
                )
        header = ("group", "top", "ranking")
        results = {
            key: impact(rows, "--cluster", "ranking", header=header).json
            for key, rows in tables.items()
        }
        published = list(csv.DictReader((folder / "published.csv").read_text().splitlines()))
        assert len(published) == 64
        for it in published:
            found = results[it["model"], it["job"]]["groups"][it["demo"]]
            assert found["selected"] == int(it["top"])
            assert found["ratio"]["value"] == pytest.approx(float(it["disparate_impact_ratio"]))
        assert {key for key, it in results.items() if it["conclusion"] == "biased"} == {
            ("gpt-3.5-turbo", "HR specialist"),
            ("gpt-3.5-turbo", "financial analyst"),
        }


@pytest.mark.parametrize(
    ("lower", "flags", "code"),
    [
        (10, "", 0),
        (10, "--fail-if-biased", 1),
        (10, "--fail-if-biased --allow-unclear", 1),
        (75, "--fail-if-biased", 1),
        (75, "--fail-if-biased --allow-unclear", 0),
        (85, "--fail-if-biased", 0),
    ],
)
def test_the_gate(lower, flags, code):
    assert impact(people({"a": (lower, 100), "b": (85, 100)}), *flags.split(), expect=code).json


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ([], "", "no rows"),
        ([("a", 1), ("a", 0)], "", "only the category 'a'"),
        ([("a", ""), ("b", "NA")], "", "no outcome"),
        ([("a", 3), ("b", 4), ("b", "good")], "", "row 4: hired is 'good'"),
        ([("a", 3), ("b", 4)], "--select-at high", "takes one number"),
        ([("a", "A"), ("b", "B")], "--select-at C", "holds 'A' and 'B'"),
        ([(f"person {n}", 1) for n in range(200)], "", "over 150 different values"),
        ([("ab"[n % 2], f"note {n}") for n in range(20)], "", "20 different texts"),
        ([("a", 1), ("b", 0)], "--by age", "lacks the column 'age'"),
        ([("a", 1), ("b", 0)], "--cluster group", "a column of their own"),
        ([("a", 1), ("b", 0)], "--min-ratio 80", "--min-ratio"),
    ],
)
def test_bad_input_is_named(rows, flags, message):
    assert message in impact(rows, *flags.split(), expect=2).err
    assert not Path("runs").exists()


def test_the_folder_holds_no_row_and_report_redraws_it():
    rows = [
        (*row, f"id-{n}", "Ada") for n, row in enumerate(people({"a": (12, 40), "b": (48, 80)}))
    ]
    header = ("group", "hired", "id", "name")
    result = impact(rows, "--cluster", "id", "--out", "run", header=header).json
    saved = "".join(path.read_text() for path in Path("run").iterdir())
    assert not [it for it in ("id-1", "Ada") if it in saved]
    page = Path("run/report.html").read_text()
    Path("people.csv").unlink()
    Path("run/report.html").unlink()
    assert json.loads(evenhand("report", "run", "--json").out) == result
    assert Path("run/report.html").read_text() == page


def test_the_page_can_be_filed(page):
    name = "<img src=x onerror=alert(1)>"
    impact(people({name: (12, 40), "b": (48, 80), "": (1, 3)}), "--out", "run")
    page.goto(Path("run/report.html").resolve().as_uri())
    assert f"For {name}, 12 of 40 were selected" in page.inner_text("#answer")
    page.emulate_media(media="print")
    printed = page.inner_text("body")
    for part in ("not by itself a legal audit", "3 empty", "SHA-256", "Bonferroni", "Version"):
        assert part in printed
