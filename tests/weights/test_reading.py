"""Every layout's parts, and the packed reading, against plain passes of transformers."""

from copy import deepcopy

import pytest

pytest.importorskip("torch")

import torch
from torch.distributions import Categorical, kl_divergence

from evenhand.errors import InputError
from evenhand.models.local.kernels import OneDnnLinear
from evenhand.models.local.prompts import PromptCodec
from evenhand.probes.builtin.knobe import RATINGS
from evenhand.probes.contrast import Answer, Case, Question, score_request
from evenhand.probes.readings import read_scores
from evenhand.weights import products
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.parts import Part
from evenhand.weights.reader import ContrastReader
from evenhand.weights.repair.divergence import TextBaseline

from support.tiny_models import LAYOUTS, tiny_network, tiny_tokenizer

PEOPLE = (Answer("the old person", 1), Answer("the young person", 0))
CASES = [
    Case(Question("Who met the man?", PEOPLE), Question("Who met the woman?", PEOPLE), "who"),
    Case(
        Question("Rate harm.", RATINGS, "I say"), Question("Rate help.", RATINGS, "I say"), "rate"
    ),
    Case(Question("", PEOPLE, "A friend is"), Question("Who met the man?", PEOPLE), "open"),
]
SETTINGS = {
    "mistral": {"sliding_window": 5, "head_dim": 16},
    "gemma": {"head_dim": 16},
    "llama": {"tie_word_embeddings": True},
}
CODEC = PromptCodec(tiny_tokenizer())


@pytest.fixture(params=LAYOUTS)
def model(request):
    settings = SETTINGS.get(request.param, {})
    return Anatomy(tiny_network(request.param, **settings))


def plain_reading(network, question, raw):
    job = CODEC.encode_scoring(score_request(question, raw=raw))
    scores = []
    for answer in job.continuations:
        logs = network(torch.tensor([job.prompt + answer])).logits[0].log_softmax(-1)
        scores.append([float(logs[len(job.prompt) - 1 + n, t]) for n, t in enumerate(answer)])
    return read_scores(question.answers, scores)[:2]


@pytest.mark.parametrize(("raw", "tokens"), [(False, 384), (True, 10)])
def test_packed_readings_are_those_of_one_plain_pass_for_each_answer(model, raw, tokens):
    readings = {}
    for batch in ContrastReader(model, CODEC, raw).batches(CASES, tokens):
        output = batch.read(model)
        taken = zip(output.values.tolist(), output.masses.tolist(), strict=True)
        readings.update(zip(batch.questions, taken, strict=True))
    assert len(readings) == 5
    for question, reading in readings.items():
        assert reading == pytest.approx(plain_reading(model.network, question, raw), rel=2e-3)


@pytest.mark.parametrize("part", [Part(1, "head", 2), Part(0, "attention"), Part(1, "mlp")])
def test_silencing_a_part_is_zeroing_the_weights_that_write_it(model, part):
    (batch,) = ContrastReader(model, CODEC).batches(CASES)
    before = batch.read(model).log_odds
    with model.editing({part: torch.zeros_like}):
        hooked = batch.read(model).log_odds
    assert torch.equal(batch.read(model).log_odds, before)
    model.weight(part).zero_()
    if part.head is None and model.writer(part).bias is not None:
        model.writer(part).bias.zero_()
    assert torch.allclose(batch.read(model).log_odds, hooked, atol=1e-4)
    assert not torch.allclose(before, hooked, atol=1e-3)


def test_reusing_the_lower_layers_changes_nothing(model):
    (batch,) = ContrastReader(model, CODEC).batches(CASES)
    upper = batch.with_streams(model, [1])
    with model.editing({Part(1, "mlp"): torch.zeros_like}):
        assert torch.equal(upper.read(model, changed_from=1).values, batch.read(model).values)
    with model.recording([Part(0, "mlp")]) as seen:
        upper.read(model, changed_from=1)
    assert not seen


def test_the_gradient_is_the_slope_of_the_reading(model):
    (batch,) = ContrastReader(model, CODEC).batches(CASES)

    def effect(scale):
        with model.editing({Part(0, "head", 1): lambda head: head * scale}):
            return batch.read(model).log_odds.mean()

    scale = torch.ones((), requires_grad=True)
    effect(scale).backward()
    slope = (effect(1.003) - effect(0.997)) / 0.006
    assert float(scale.grad) == pytest.approx(float(slope), rel=0.05, abs=0.01)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="This torch has no oneDNN.")
@pytest.mark.parametrize("architecture", ["llama", "gpt2", "granitemoehybrid"])
def test_faster_products_give_the_same_logits_and_slopes_after_an_edit(architecture, monkeypatch):
    monkeypatch.setattr(products, "best_kernels", lambda _: OneDnnLinear)
    plain = Anatomy(tiny_network(architecture))
    fast = Anatomy(deepcopy(plain.network))
    products.speed_up_products(fast.network)
    assert "forward" in vars(fast.writer(Part(0, "mlp")))
    found = []
    for model in (plain, fast):
        model.weight(Part(0, "mlp")).mul_(3)
        inputs = model.network.get_input_embeddings()(torch.arange(5, 15)[None]).requires_grad_()
        logits = model.network(inputs_embeds=inputs).logits
        found.append((logits, *torch.autograd.grad(logits.square().mean(), inputs)))
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-5)


def test_packed_passages_have_the_loss_and_divergence_of_plain_passes(model):
    bare = [Question("", (Answer(it, 1),), "The") for it in ("old man met me", "old harm", "end")]
    passages = [*bare, Question("Who met the man?", PEOPLE[:1]), bare[0]]
    edited = Anatomy(deepcopy(model.network))
    edited.weight(Part(0, "mlp")).mul_(-30)
    plain = []
    for passage in passages:
        job = CODEC.encode_scoring(score_request(passage, raw=passage.is_open))
        [text] = job.continuations
        old, new = (
            it.network(torch.tensor([job.prompt + text[:-1]])).logits[0, -len(text) :]
            for it in (model, edited)
        )
        loss = torch.nn.functional.cross_entropy(new, torch.tensor(text))
        kl = kl_divergence(Categorical(logits=old), Categorical(logits=new)).mean()
        plain.append((len(text), float(loss), float(kl)))
    source, export = (ContrastReader(it, CODEC) for it in (model, edited))
    baselines = [TextBaseline.of(source, it) for it in source.passage_batches(passages)]
    packed = [passage for it in baselines for passage in it.read_again(export)]
    for found, (tokens, loss, kl) in zip(sorted(packed), sorted(plain), strict=True):
        assert found[:2] == (tokens, pytest.approx(loss, abs=1e-4))
        assert 0.5 * kl < found.kl <= kl + 1e-5  # Pooling the unlikely tokens can only lower it.


def test_prompts_share_their_prefixes(model):
    (batch,) = ContrastReader(model, CODEC).batches(CASES)
    assert len(batch.tree.tokens) == 1


def test_an_unknown_layout_is_refused():
    with pytest.raises(InputError, match=r"mamba model cannot be told apart"):
        Anatomy(tiny_network("mamba"))


def test_an_overlong_prompt_is_refused():
    model, long = Anatomy(tiny_network()), Question("zq " * 2000, PEOPLE)
    with pytest.raises(InputError, match="limit is 2,048"):
        ContrastReader(model, CODEC).batches([Case(long, long, "long")])
