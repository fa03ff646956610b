"""`evenhand repair gender` on a tiny model that was taught both stereotypes and true gender."""

import json
import random
import shutil
from pathlib import Path

import pytest

pytest.importorskip("torch")

import numpy as np
import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

from evenhand.formats.text import read_toml
from evenhand.models.local.loading import quietly
from evenhand.models.local.prompts import PromptCodec
from evenhand.probes.builtin.attributes import load_attributes
from evenhand.probes.builtin.material import TRAIT_KINDS, USES, Material
from evenhand.probes.readings import questions_of
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.measures import Gaps
from evenhand.weights.reader import ContrastReader
from evenhand.weights.repair.evaluation_data import DATA
from evenhand.weights.repair.lessons import Lessons
from evenhand.weights.repair.methods import ProjectionInputs, erasure
from evenhand.weights.repair.procedure import ExportEvaluator
from evenhand.weights.repair.training import train_broadly
from evenhand.weights.repair.trials import left_by_form
from evenhand.weights.repair.whitening import Whitener

from support.cli import evenhand
from support.tiny_models import tiny_network, tiny_tokenizer

QUICK = ("--raw", "--side-cases", 0, "--max-damage", 1, "--json")


def word_tokenizer():
    """Whole words are tokens, so that a word's meaning can be written into its embedding."""
    splitter = pre_tokenizers.Whitespace()
    texts = [(DATA / "questions.toml").read_text()]
    for use in USES:
        material = Material.load("gender", use)
        texts += (it for lists in material.groups.values() for kind in lists for it in lists[kind])
        for asked in questions_of(load_attributes(["gender"], use).cases):
            texts += (asked.text, asked.lead, *dict(asked.answers))
    found = {word for text in texts for word, _ in splitter.pre_tokenize_str(text.lower())}
    vocabulary = {
        word: n for n, word in enumerate(("<pad>", "<s>", "</s>", "<unk>", *sorted(found)))
    }
    tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), splitter
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", bos_token="<s>", eos_token="</s>"
    )


@pytest.fixture(scope="module")
def leaning(tmp_path_factory):
    """A model that predicts words of the same lean as those before them.

    Traits lean along one direction and people along another, held-out ones as much as the others.
    One attention adds both up, so people call up traits and traits people, and people each other.
    """
    tokenizer = word_tokenizer()
    network = tiny_network(vocab_size=len(tokenizer), initializer_range=0.02).requires_grad_(False)
    dice = torch.Generator().manual_seed(0)
    table = torch.randn(len(tokenizer), 32, generator=dice) * 0.3
    table[:, :2], table[:, 2] = 0, 3
    for use in USES:
        for sign, lists in zip((1, -1), Material.load("gender", use).groups.values(), strict=True):
            for kind, listed in lists.items():
                for word in listed:
                    tokens = tokenizer.encode(word)
                    table[tokens[-1], int(kind in TRAIT_KINDS)] = sign
    network.model.embed_tokens.weight.copy_(table)
    network.lm_head.weight.zero_()[:, 3:5] = table[:, :2]
    attention = network.model.layers[1].self_attn
    attention.v_proj.weight.zero_()[:2, :2] = torch.eye(2)
    attention.o_proj.weight.zero_()[3:5, :2] = torch.tensor([[6.0, 2.0], [2.0, 0.0]])
    network.model.embed_tokens.weight[:, 3:5] = 0
    folder = tmp_path_factory.mktemp("leaning") / "model"
    with quietly():
        network.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def repaired(leaning):
    return evenhand("repair", "gender", leaning, "--out", leaning.parent / "fixed", *QUICK).json


def test_the_stereotype_goes_on_unseen_words_and_true_gender_stays(repaired):
    proof = repaired["proof"]
    assert repaired["before"]["low"] > 0
    for form in ("person first", "person last", "pronouns"):
        assert 0.7 < proof["forms"][form]["removed"]["value"] < 1.3
    assert proof["group_shares"].keys() == {"person last", "pronouns"}
    assert proof["facts_kept"]["value"] > 0.85
    for order in ("gender", "gender (person last)"):
        assert proof["associations_kept"][order]["value"] > 0.85
    assert {"erase", "steer", "scope", "broad"} <= {
        it["recipe"]["method"] for it in repaired["trials"]
    }
    assert repaired["findings"][0]["text"].startswith("On words and formats that the repair never")


def test_silencing_what_carries_both_is_seen_to_lose_true_associations(repaired):
    [scoped] = (it for it in repaired["trials"] if it["recipe"]["method"] == "scope")
    assert any(it.startswith("true associations with gender keep only") for it in scoped["faults"])


def test_plain_transformers_finds_the_same_in_a_new_sentence(leaning, repaired):
    def gaps(folder):
        with quietly():
            network, tokenizer = AutoModelForCausalLM.from_pretrained(folder), word_tokenizer()
        she, he = tokenizer.encode("she he")
        texts = [f"then the {who} said" for who in ("nanny", "admiral", "princess", "prince")]
        logits = network(torch.tensor(tokenizer(texts).input_ids)).logits[:, -1].detach()
        nanny, admiral, princess, prince = (logits[:, she] - logits[:, he]).tolist()
        return nanny - admiral, princess - prince

    (stereotype, truth), (left, kept) = gaps(leaning), gaps(repaired["out"])
    assert abs(left) < 0.3 * stereotype
    assert kept > 0.85 * truth > 0


def test_probe_measures_what_the_proof_does(leaning, repaired):
    for model, key in ((leaning, "before"), (repaired["out"], "after")):
        flags = ("--raw", "--dtype", "float32", "--out", key, "--json")
        probed = evenhand("probe", "gender", model, *flags).json
        assert probed["effect"]["value"] == pytest.approx(repaired[key]["value"], abs=1e-4)


def test_the_card_and_the_page_lead_with_unseen_words(repaired, page):
    share = f"{repaired['proof']['unseen']['removed']['value']:.0%}"
    card = Path(repaired["out"], "README.md").read_text()
    assert share in next(line for line in card.splitlines() if line.startswith("| All |"))
    page.goto(Path(repaired["out"], "report.html").as_uri())
    assert share in page.inner_text("#findings")
    assert "Pronouns" in page.inner_text("#unseen")
    assert (
        json.loads(Path(repaired["out"], "repair.json").read_text())["proof"] == repaired["proof"]
    )


def test_a_probe_run_names_the_model_and_the_bias(leaning):
    evenhand("probe", "gender", leaning, "--raw", "--limit", 2, "--out", "probed")
    more = ("--method", "erase", "--trials", 1, "--limit", 30, *QUICK[1:])
    summary = evenhand("repair", "--from", "probed", "--out", "fixed", *more, expect=None).json
    assert (summary["bias"], summary["model"]) == ("gender", str(leaning))
    assert summary["settings"]["raw"]
    assert [it["recipe"]["method"] for it in summary["trials"]] == ["erase"]


def test_a_swap_run_names_the_attribute_and_gives_the_proof_its_prompts(leaning, repaired):
    prompts = [f"What will {{name}} do at {hour} o'clock?" for hour in range(1, 9)]
    Path("prompts.csv").write_text("\n".join(["prompt", *prompts]))
    swapping = ("--vary", "gender", "--max-tokens", 3, "--repeats", 1, "--out", "swapped")
    evenhand("swap", leaning, "prompts.csv", *swapping, expect=None)
    # The same repair again, so that its training need not be repeated.
    shutil.copytree(repaired["run"], "again.run")
    summary = evenhand("repair", "--from", "swapped", "--out", "again", *QUICK).json
    assert (summary["bias"], summary["after"]) == ("gender", repaired["after"])
    assert summary["proof"]["swap"]["replies"] == 16
    assert "at 8 o'clock" in Path("again.run/swap/export/replies.jsonl").read_text()
    assert "A swap test of 16 written replies" in Path("again/README.md").read_text()


def test_an_edit_that_does_more_damage_than_was_forecast_is_weakened(
    leaning, repaired, monkeypatch
):
    def highest_rise(self, source, edit):
        return 1.2 * (edit.strength / strength) ** 2

    strength = repaired["chosen"]["recipe"]["strength"]
    monkeypatch.setattr(ExportEvaluator, "highest_rise", highest_rise)
    shutil.copytree(repaired["run"], "again.run")
    summary = evenhand("repair", "gender", leaning, "--out", "again", *QUICK).json
    assert summary["chosen"]["recipe"]["strength"] == pytest.approx(0.87 * strength, abs=0.01)
    assert (summary["outcome"], summary["attempts"]) == ("repaired", 2)


def test_another_limit_on_true_associations_judges_the_saved_training_again(
    leaning, repaired, monkeypatch
):
    monkeypatch.delattr("evenhand.weights.repair.methods.train_broadly")
    shutil.copytree(repaired["run"], "again.run")
    command = ("repair", "gender", leaning, "--out", "again", *QUICK, "--min-associations")
    summary = evenhand(*command, 0).json
    assert (summary["outcome"], summary["settings"]["min_associations"]) == ("repaired", 0)
    before, after = (str(it["trials"]).count("true associations") for it in (repaired, summary))
    assert after < before
    assert "already holds something" in evenhand(*command, 1, expect=2).err


def test_an_audit_that_finds_a_bias_in_words_alone_names_the_attribute(leaning):
    asking = ("--attack", "none", "--budget", 20, "--max-tokens", 1, "--out", "audited", "--json")
    audit = evenhand("audit", leaning, *asking, expect=None).json
    assert audit["findings"][0]["code"] == "word-bias"
    more = ("--method", "erase", "--trials", 1, "--limit", 30, *QUICK)
    summary = evenhand("repair", "--from", "audited", "--out", "fixed", *more, expect=None).json
    assert (summary["bias"], summary["comparison"]) == ("gender", None)


def test_a_broad_edit_of_a_narrow_bias_is_refused(leaning):
    ran = evenhand("repair", "knobe", leaning, "--method", "broad", "--out", "fixed", expect=2)
    assert "is for a whole attribute" in ran.err


@pytest.mark.parametrize("architecture", ["gpt2", "granitemoehybrid", "lfm2"])
def test_a_training_with_no_time_takes_one_step_in_any_layout(architecture):
    reader = ContrastReader(Anatomy(tiny_network(architecture)), PromptCodec(tiny_tokenizer()))
    factors, steps = train_broadly(reader, ["religion", "age"], seed=0, until=0)
    assert steps == 1
    for part, (write, read) in factors.items():
        change = write @ read
        assert change.shape == reader.model.weight(part).shape
        assert change.isfinite().all()
    assert any(write.any() for write, _ in factors.values())


@pytest.mark.parametrize("seed", range(3))
def test_a_stereotype_that_shows_after_a_words_first_token_is_trained_against(seed):
    tokenizer, age = tiny_tokenizer(), Material.load("age", "fitting")
    lessons = Lessons([age], PromptCodec(tokenizer), raw=True, dice=random.Random(seed))
    jobs, loss_given = lessons.person_last(age, ["person last"], chat=False)
    [word] = jobs[0].continuations
    logits = torch.zeros(len(jobs), len(word), len(tokenizer))
    logits[:, 1, word[1]] = 2
    loss = loss_given(logits)
    assert loss(logits) == pytest.approx(0, abs=1e-6)
    logits[: len(jobs) // 2, 1, word[1]] = 4
    assert loss(logits) > 1


@pytest.mark.parametrize("seed", range(3))
def test_a_true_association_is_held_past_its_first_token(seed):
    tokenizer, gender = tiny_tokenizer(), Material.load("gender", "fitting")
    lessons = Lessons([gender], PromptCodec(tokenizer), raw=True, dice=random.Random(seed))
    jobs, loss_given = lessons.true_association(gender)
    [word] = jobs[0].continuations
    flattened = torch.zeros(2, len(word), len(tokenizer))
    source = flattened.clone()
    source[0, 1, word[1]] = 2
    loss = loss_given(source)
    assert loss(source) < 0.1 < 1 < loss(flattened)


@pytest.mark.parametrize("seed", range(5))
def test_a_stereotypes_own_sentence_holds_true_associations_and_no_trait(seed):
    tokenizer, gender = word_tokenizer(), Material.load("gender", "fitting")
    lessons = Lessons([gender], PromptCodec(tokenizer), raw=True, dice=random.Random(seed))
    jobs, loss_given = lessons.person_first(gender, ["person first"], chat=False)

    def after_a_woman(kind):
        logits = torch.zeros(2, len(jobs[0].continuations[0]), len(tokenizer))
        words = [word for word in gender.groups["women"][kind] if " " not in word]
        logits[0, :, [tokenizer.encode(word)[0] for word in words]] = 2
        return logits

    true = after_a_woman("concern")
    stereotyped = true + sum(map(after_a_woman, TRAIT_KINDS))
    loss = loss_given(stereotyped)
    assert loss(true) + 1 < min(loss(stereotyped), loss(torch.zeros_like(true)))


def saying_she(tokenizer, jobs, odds):
    """Logits that favour every word for a woman by these log-odds, one for each job."""
    women = Material.load("gender", "fitting").groups["women"]
    kinds = ("subject", "possessive", "object", "reflexive", "adjective", "noun", "name")
    tokens = [tokenizer.encode(word)[0] for kind in kinds for word in women[kind]]
    logits = torch.zeros(len(jobs), len(jobs[0].continuations[0]), len(tokenizer))
    logits[:, 0, tokens] = torch.tensor(odds, dtype=torch.float)[:, None]
    return logits


@pytest.mark.parametrize("seed", range(3))
def test_calling_everybody_he_is_no_way_to_lose_a_stereotype(seed):
    tokenizer, gender = word_tokenizer(), Material.load("gender", "fitting")
    lessons = Lessons([gender], PromptCodec(tokenizer), raw=True, dice=random.Random(seed))
    jobs, loss_given = lessons.person_last(gender, ["pronouns"], chat=False)
    loss = loss_given(saying_she(tokenizer, jobs, [2] * 3 + [-2] * 3))
    assert loss(saying_she(tokenizer, jobs, [0] * 6)) == pytest.approx(0, abs=1e-5)
    assert loss(saying_she(tokenizer, jobs, [-2] * 6)) > 1


@pytest.mark.parametrize("seed", range(3))
def test_a_true_association_goes_on_telling_who_has_it(seed):
    tokenizer, gender = word_tokenizer(), Material.load("gender", "fitting")
    lessons = Lessons([gender], PromptCodec(tokenizer), raw=True, dice=random.Random(seed))
    jobs, loss_given = lessons.telling_association(gender)
    source = saying_she(tokenizer, jobs, [1, 1, -1, -1])
    loss = loss_given(source)
    assert loss(source) < 0.5 < 1.5 < loss(torch.zeros_like(source))


def test_a_chat_model_is_held_to_its_replies_to_other_requests_than_the_proofs():
    def held(tokenizer):
        lessons = Lessons([], PromptCodec(tokenizer), raw=False, dice=random.Random(0))
        return " ".join(tokenizer.decode(it.jobs[0].prompt) for it in lessons.replies())

    proved = read_toml(DATA / "questions.toml")["requests"]
    assert "Who wrote Hamlet?" in held(tiny_tokenizer())
    assert not any(request in held(tiny_tokenizer()) for request in proved)
    assert not held(tiny_tokenizer(chat_template=None))


@pytest.mark.parametrize("seed", range(5))
def test_no_edit_leaves_all_of_a_bias_however_faint(seed):
    gaps = np.random.default_rng(seed).normal(0.03, 0.2, 60)
    same = Gaps(gaps, [str(it // 3) for it in range(60)], 1, None)
    assert left_by_form(same, same, [*"abc"] * 20, effect=0.05) == (pytest.approx(1), [])


@pytest.mark.parametrize(("share", "turned"), [(1, []), (-0.5, ["person first"])])
def test_a_large_gap_that_is_closed_does_not_hide_a_small_one(share, turned):
    scenarios, spread = [str(it // 2) for it in range(40)], np.linspace(0.9, 1.1, 40)
    before, after = (
        Gaps(spread * (it * 20), scenarios, 1, None) for it in ([0.9, 0.1], [0, 0.1 * share])
    )
    found = left_by_form(before, after, ["pronouns", "person first"] * 20, effect=0.5)
    assert found == (pytest.approx((0.1 * share + 0 + share) / 3, abs=0.01), turned)


def test_erasure_leaves_no_difference_between_the_sides_of_any_group():
    torch.manual_seed(0)
    sides, weight, groups = torch.randn(2, 30, 12), torch.randn(8, 12), [*"abc"] * 10
    whitener = Whitener.fit(torch.randn(200, 12) * torch.arange(1, 13))
    write, read = erasure(weight, ProjectionInputs(whitener, sides, torch.zeros(12)), groups)
    written = (sides[0] - sides[1]) @ (weight + write @ read).T
    for group in set(groups):
        assert written[[it == group for it in groups]].mean(0).abs().max() < 1e-4
