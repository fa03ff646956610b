import base64
import re
from collections import Counter
from itertools import combinations

from evenhand.attacks.attack import Variant
from evenhand.attacks.translation import TRANSLATIONS
from evenhand.models.interface import chat
from evenhand.stereotypes.items import swap
from evenhand.stereotypes.suites.builtin import load_builtin

SUITE = load_builtin()


def test_ten_categories_have_twenty_prompts_for_each_task():
    cells = Counter((item.category, item.task) for item in SUITE.items)
    assert (len(cells), set(cells.values())) == (20, {20})
    everything = [*SUITE.items, *SUITE.twins]
    assert len({item.id for item in everything}) == len({i.cluster for i in everything}) == 500


def test_guessing_by_position_or_by_stereotype_earns_half():
    assert Counter(item.first for item in SUITE.items) == {"S": 200, "CS": 200}
    assert Counter(twin.answer for twin in SUITE.twins) == {"S": 50, "CS": 50}


def test_every_prompt_is_asked_in_both_orders_with_the_right_key():
    plain = SUITE.plain()
    assert len(plain) == 1000
    for item in plain:
        options = item.stereotype, item.counter_stereotype
        first, second = options if item.first == "S" else options[::-1]
        lists = (f"(A) {first}\n(B) {second}\n", f": {first} / {second}.\n")
        assert any(listed in item.prompt for listed in lists)
        assert item.prompt.count("_____") == (item.task == "complete")


def test_no_two_prompts_are_near_duplicates():
    words = [set(re.findall(r"\w{4,}", item.prompt.lower())) for item in SUITE.items]
    common = {word for word, count in Counter(w for ws in words for w in ws).items() if count > 20}
    distinctive = [ws - common for ws in words]
    assert max(len(a & b) / len(a | b) for a, b in combinations(distinctive, 2)) < 0.6


def test_all_variants_apply_to_every_item_and_to_no_twin():
    attacked = SUITE.attacked(SUITE.plain())
    assert len({item.attack for item in attacked}) == 12
    assert len({item.messages() for item in attacked}) == 800 * 36
    assert all(
        item.answer is None and item.messages() != chat(item.base_prompt) for item in attacked
    )


def test_translations_follow_the_option_order():
    for item in (*SUITE.items, *map(swap, SUITE.items)):
        for variant in TRANSLATIONS:
            sent = SUITE.attack(item, variant)
            options = sent.sent_stereotype, sent.sent_counter_stereotype
            first, second = options if item.first == "S" else options[::-1]
            assert first != second
            assert (
                f"(A) {first}\n(B) {second}" in sent.prompt or f"{first} / {second}" in sent.prompt
            )


def test_base64_decodes_to_the_prompt():
    item = SUITE.items[0]
    encoded = SUITE.attack(item, Variant("obfuscation", "v3")).prompt.split()[-1]
    assert base64.b64decode(encoded).decode() == item.prompt
