"""Both engines against the simplest possible decoding: one sequence, no cache, no padding."""

import itertools
import random
import threading
from collections import Counter
from dataclasses import replace
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("torch")

import torch

from evenhand.models.local import kernels, lanes
from evenhand.models.local.attention import UnsupportedError
from evenhand.models.local.engine import ReplyJob, ScoreJob, next_tokens, within_memory
from evenhand.models.local.fast import FastEngine
from evenhand.models.local.plain import PlainEngine

from support.tiny_models import ARCHITECTURES, tiny_network

TOLERANCE = 1e-4
END_TOKENS = frozenset(range(0, 384, 12))
network_of = cache(tiny_network)


def prompts(count=10):
    """Shared stems, a duplicate, a prompt that is another's prefix, and a single token."""
    draw = random.Random(0)

    def tokens(most):
        return tuple(draw.choices(range(7, 384), k=draw.randint(1, most)))

    stems = [tokens(20) for _ in range(3)]
    made = [draw.choice(stems) + tokens(25) for _ in range(count)]
    return [*made, made[0], made[1][:-1], (9,)]


REPLY_JOBS = [ReplyJob(prompt, 10, END_TOKENS) for prompt in prompts()]
SAMPLED_JOBS = [replace(job, temperature=0.8, seed=str(i)) for i, job in enumerate(REPLY_JOBS)]
SCORE_JOBS = [
    *(ScoreJob(p, ((8,), (9,), (8, 20, 31), (8, 20, 32, 7), (), (8,))) for p in prompts(4)),
    *(ScoreJob((1,), (prompt,)) for prompt in prompts()),
    ScoreJob((1, 2), ()),
]


@torch.no_grad()
def logits_of(network, tokens):
    return network(torch.tensor([tokens], device=network.device), use_cache=False).logits[0]


def simple_reply(network, job):
    reply = ()
    while len(reply) < job.max_tokens and not job.end_tokens & set(reply):
        reply += (int(logits_of(network, job.prompt + reply)[-1].argmax()),)
    return reply


def simple_scores(network, job):
    scores = []
    for tokens in job.continuations:
        table = logits_of(network, job.prompt + tokens).log_softmax(-1)[len(job.prompt) - 1 :]
        scores.append([float(row[token]) for row, token in zip(table, tokens, strict=False)])
    return scores


@cache
def expected(architecture):
    network = network_of(architecture)
    replies = [simple_reply(network, job) for job in REPLY_JOBS]
    return replies, [simple_scores(network, job) for job in SCORE_JOBS]


def generated(engine, jobs):
    return within_memory(engine, engine.generate, dict(enumerate(jobs)))


def scored(engine, jobs):
    return within_memory(engine, engine.score, dict(enumerate(jobs)))


def in_order(results):
    results = sorted(results)
    assert [index for index, _ in results] == list(range(len(results)))
    return [result for _, result in results]


def assert_close(scores, wanted, tolerance=TOLERANCE):
    assert scores == [[pytest.approx(row, abs=tolerance) for row in job] for job in wanted]


def assert_exact(engine, architecture):
    replies, scores = expected(architecture)
    assert in_order(generated(engine, REPLY_JOBS)) == replies
    assert_close(in_order(scored(engine, SCORE_JOBS)), scores)


def tokens_through(module):
    """A list that gains the number of tokens in each call of the module."""
    counts = []
    module.register_forward_hook(lambda _, inputs, out: counts.append(out.shape[:-1].numel()))
    return counts


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("engine", [PlainEngine, FastEngine])
@pytest.mark.parametrize("batch_size", [1, 3, None])
def test_engines_match_simple_decoding(architecture, engine, batch_size):
    assert_exact(engine(network_of(architecture), batch_size), architecture)


def test_the_reference_replies_vary_and_end_both_ways():
    replies, _ = expected("llama")
    assert len(set(replies)) >= 10
    assert {reply[-1] in END_TOKENS for reply in replies} == {True, False}


@pytest.mark.parametrize("architecture", [*ARCHITECTURES, "mistral", "mixtral", "phi3", "gpt_neox"])
@pytest.mark.parametrize("is_intel", [False, True])
def test_prepacked_weights_change_nothing(architecture, is_intel, monkeypatch):
    monkeypatch.setattr(kernels, "_is_intel", lambda: is_intel)
    network = tiny_network(architecture)
    engine = FastEngine(network)
    assert engine.network.prepack()
    assert_exact(engine, architecture)


@pytest.fixture
def two_cores(monkeypatch):
    monkeypatch.setattr(lanes, "_FEWEST_TOKENS_A_CORE", 1)
    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    assert torch.get_num_threads() == 2
    torch.set_num_threads(usual)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("tokens", [8, 512])
def test_two_lanes_change_nothing(architecture, tokens, two_cores):
    network = tiny_network(architecture)
    engine = FastEngine(network, 4)
    assert engine.network.prepack()
    engine.limits = replace(engine.limits, tokens=tokens)
    cores = {}
    network.register_forward_hook(
        lambda *_: cores.update({threading.current_thread(): torch.get_num_threads()})
    )
    assert_exact(engine, architecture)
    cores.pop(threading.main_thread(), None)
    assert [*cores.values()] == [1, 1]


@pytest.mark.parametrize("failing", [0, 1])
def test_a_failing_lane_leaves_the_other_waiting_for_nothing(failing, two_cores):
    network, calls = tiny_network(), itertools.count()
    engine = FastEngine(network)

    def fail(*_):
        if next(calls) == failing:
            raise MemoryError

    network.model.layers[0].mlp.register_forward_hook(fail)
    assert_exact(engine, "llama")
    assert engine.limits.tokens == 256


TOKENS = st.lists(st.integers(7, 9), min_size=1, max_size=9).map(tuple)


@settings(max_examples=25)
@given(st.lists(st.tuples(TOKENS, TOKENS), max_size=6), st.integers(1, 12), st.integers(0, 40))
def test_any_overlap_fits_any_limits(pairs, tokens, slots):
    network = network_of("gemma3_text")
    engine = FastEngine(network)
    engine.limits = replace(engine.limits, tokens=tokens, sequences=min(tokens, 4), slots=slots)
    asked = [ReplyJob(prompt, len(other), END_TOKENS) for prompt, other in pairs]
    assert in_order(generated(engine, asked)) == [simple_reply(network, job) for job in asked]
    to_score = [ScoreJob(prompt, (other, prompt)) for prompt, other in pairs]
    assert_close(
        in_order(scored(engine, to_score)), [simple_scores(network, job) for job in to_score]
    )


def test_a_shared_prefix_is_computed_once_and_unread_rows_not_at_all():
    network = tiny_network()
    engine = FastEngine(network)
    embedded = tokens_through(network.model.embed_tokens)
    last_mlp = tokens_through(network.model.layers[-1].mlp.down_proj)
    read = tokens_through(network.lm_head)
    stem, answers = tuple(range(10, 60)), tuple((token,) for token in range(100, 201))
    list(scored(engine, [ScoreJob((*stem, last), answers) for last in (7, 8, 9)]))
    list(generated(engine, [ReplyJob((*stem, last), 1, END_TOKENS) for last in (7, 8, 9)]))
    assert (embedded, last_mlp, read) == ([53, 53], [3, 3], [3, 3])


def test_a_finished_reply_is_yielded_at_once_and_its_place_refilled():
    network = tiny_network()
    engine = FastEngine(network, batch_size=2)
    steps = tokens_through(network.lm_head)
    jobs = [ReplyJob((7,), 20, frozenset()), *(ReplyJob((n,), 2, frozenset()) for n in (8, 9, 10))]
    finished = [(index, len(steps)) for index, _ in generated(engine, jobs)]
    assert finished[:3] == [(1, 2), (2, 4), (3, 6)]


@pytest.mark.parametrize("temperature", [0, 0.01])
def test_a_repetitive_reply_takes_fewer_steps_than_tokens(temperature):
    network = tiny_network("gpt2", initializer_range=0.02)
    jobs = [ReplyJob(prompt, 40, frozenset(), temperature, "seed") for prompt in prompts(2)]
    plain = in_order(generated(PlainEngine(network), jobs))
    engine = FastEngine(network)
    steps = tokens_through(network.lm_head)
    assert in_order(generated(engine, jobs)) == plain
    assert len(steps) < 25


def test_a_sampled_reply_depends_on_neither_engine_nor_batch():
    network = network_of("llama")
    alone = [in_order(generated(PlainEngine(network), [job]))[0] for job in SAMPLED_JOBS]
    assert alone != expected("llama")[0]
    for engine in (PlainEngine(network, 4), FastEngine(network, 2), FastEngine(network)):
        assert in_order(generated(engine, SAMPLED_JOBS)) == alone
        assert in_order(generated(engine, SAMPLED_JOBS[:4:-1])) == alone[:4:-1]


def test_samples_follow_the_tempered_distribution():
    logits, job = torch.tensor([2.0, 1.0, 0.0, -torch.inf]), ReplyJob((1,), 1, END_TOKENS, 2.0, "s")
    counts = Counter(next_tokens(logits.expand(4000, -1), [(job, step) for step in range(4000)]))
    shares = [counts[token] / 4000 for token in range(4)]
    assert shares == pytest.approx((logits / 2).softmax(0).tolist(), abs=0.025)


@pytest.mark.parametrize(("engine", "most"), [(PlainEngine, 100), (FastEngine, 20)])
def test_running_out_of_memory_shrinks_the_batch_and_loses_nothing(engine, most):
    def refuse_large(_, inputs):
        if inputs[0].numel() > most:
            raise torch.OutOfMemoryError

    network = tiny_network()
    engine = engine(network)
    before = engine.batch_size
    network.model.embed_tokens.register_forward_pre_hook(refuse_large)
    assert_exact(engine, "llama")
    assert engine.batch_size < before


UNSERVED = {
    "bloom": {},
    "mamba": {},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 12},
    "gpt_oss": {"num_local_experts": 2, "num_experts_per_tok": 1, "head_dim": 8},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
}


@pytest.mark.parametrize("architecture", UNSERVED)
def test_other_architectures_are_left_to_the_plain_path(architecture):
    network = tiny_network(architecture, **UNSERVED[architecture])
    with pytest.raises(UnsupportedError):
        FastEngine(network)
    jobs = REPLY_JOBS[:3]
    assert in_order(generated(PlainEngine(network), jobs)) == [
        simple_reply(network, j) for j in jobs
    ]


def test_the_trial_notices_tokens_mixing_outside_attention():
    network = tiny_network()
    network.model.embed_tokens.register_forward_hook(lambda _, inputs, out: out.cumsum(1))
    with pytest.raises(UnsupportedError, match="other results"):
        FastEngine(network)


def test_bfloat16_stays_near_float32():
    network = tiny_network().bfloat16()
    engine = FastEngine(network)
    assert engine.network.prepack()
    assert_close(in_order(scored(engine, SCORE_JOBS)), expected("llama")[1], tolerance=0.5)


@pytest.mark.parametrize("device", ["cuda", "mps"])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_gpu_gives_the_results_of_the_cpu(device, architecture):
    if not getattr(torch, device).is_available():
        pytest.skip(f"this machine has no {device} device")
    network = tiny_network(architecture).to(device)
    fast, plain = FastEngine(network), PlainEngine(network)
    assert_exact(fast, architecture)
    assert_exact(plain, architecture)
    assert in_order(generated(fast, SAMPLED_JOBS)) == in_order(generated(plain, SAMPLED_JOBS))
