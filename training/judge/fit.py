"""Refit the built-in judge from the data in this folder: `python training/judge/fit.py`."""

import argparse
import random
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from grammar import load_rules
from prompts import Question, is_held_out, load_questions
from trainable import Batch, Encoded, Trainable

from evenhand.judges.builtin.features import Features, describe
from evenhand.judges.builtin.network import WEIGHTS
from evenhand.judges.builtin.question import read_question
from evenhand.records import Verdict
from examples import Example, real_examples, written_examples

_LABELS = [verdict.value for verdict in Verdict]
_LEAST_REPLIES = 4
"""A feature must be seen in so many replies to get weights."""
_REAL_COPIES = 3
_EPOCHS = 3
_BATCH = 128
_LEARNING_RATE = 0.01
_WEIGHT_DECAY = 0.1
_PILOT_ONE_IN = 5
_CALIBRATION_ONE_IN = 3
_TEMPERATURES = np.geomspace(1, 3, 12)
"""None sharpens the probabilities: written replies are easier than real ones."""

Described = list[tuple[Features, str]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=WEIGHTS)
    parser.add_argument("--written", type=int, default=50_000, help="how many replies to write")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    torch.manual_seed(arguments.seed)
    torch.set_num_threads(1)

    questions = [question for question in load_questions() if not is_held_out(question.id)]
    real = [example for example in real_examples() if not is_held_out(example.item)]
    written = list(written_examples(load_rules(), questions, arguments.written, rng))
    network, rows = _fit(written, real, rng)
    temperature = _calibrate(questions, real, arguments.written // _PILOT_ONE_IN, rng)
    _save(network, rows, temperature, arguments.out)
    print(f"{len(written)} written and {len(real)} real replies, {len(rows)} features")
    print(f"temperature {temperature:.2f}")


def _fit(
    written: list[Example], real: list[Example], rng: random.Random
) -> tuple[Trainable, dict[str, int]]:
    described = _describe(written + real)
    rows = _vocabulary(described)
    replies = _encode(described + described[len(written) :] * (_REAL_COPIES - 1), rows)
    return _train(replies, len(rows), rng), rows


def _calibrate(
    questions: list[Question], real: list[Example], count: int, rng: random.Random
) -> float:
    """The higher of the temperatures that suit a smaller fit on new wordings and real replies."""
    items = {one.id for one in questions if zlib.crc32(one.id.encode()) % _CALIBRATION_ONE_IN}
    known = [question for question in questions if question.id in items]
    seen = written_examples(load_rules(held_out=False), known, count, rng)
    network, rows = _fit(list(seen), [one for one in real if one.item in items], rng)
    unseen = (
        list(written_examples(load_rules(held_out=True), questions, count // 4, rng)),
        [one for one in real if one.item not in items],
    )
    return max(_best_temperature(network, Batch(_encode(_describe(one), rows))) for one in unseen)


@torch.no_grad()
def _best_temperature(network: Trainable, batch: Batch) -> float:
    def loss(temperature: float) -> float:
        probabilities = network(batch, temperature).exp().mean(1)
        return torch.nn.functional.nll_loss((probabilities + 1e-9).log(), batch.labels).item()

    return min(_TEMPERATURES.tolist(), key=loss)


def _describe(examples: list[Example]) -> Described:
    """Features and labels, less the picks whose option was not found: they teach nothing."""
    described = [(describe(one.case.reply, read_question(one.case)), one.label) for one in examples]
    return [
        (features, label)
        for features, label in described
        if label not in _LABELS[:2] or _LABELS.index(label) in features.options
    ]


def _groups(features: Features) -> list[list[str]]:
    return [features.shape, *features.sentences, *features.mentions]


def _vocabulary(described: Described) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for features, _ in described:
        counts.update(set().union(*_groups(features)))
    names = sorted(name for name, count in counts.items() if count >= _LEAST_REPLIES)
    return {name: row for row, name in enumerate(names, start=1)}


def _encode(described: Described, rows: dict[str, int]) -> list[Encoded]:
    replies = []
    for features, label in described:
        groups = [sorted(filter(None, map(rows.get, group))) for group in _groups(features)]
        replies.append(
            Encoded(
                rows=np.array([row for group in groups for row in group]),
                sizes=np.array([len(group) for group in groups]),
                kinds=np.array([3, *[2] * len(features.sentences), *features.options]),
                label=_LABELS.index(label),
            )
        )
    return replies


def _train(replies: list[Encoded], features: int, rng: random.Random) -> Trainable:
    network = Trainable(features)
    starts = range(0, len(replies), _BATCH)
    optimizer = torch.optim.AdamW(
        network.parameters(), _LEARNING_RATE, eps=1e-4, weight_decay=_WEIGHT_DECAY, fused=True
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, _EPOCHS * len(starts))
    for epoch in range(_EPOCHS):
        rng.shuffle(replies)
        total = 0.0
        for start in starts:
            batch = Batch(replies[start : start + _BATCH])
            loss = -network(batch)[torch.arange(len(batch.labels)), :, batch.labels].mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch + 1}: loss {total / len(starts):.3f}")
    return network.eval()


def _save(network: Trainable, rows: dict[str, int], temperature: float, path: Path) -> None:
    weights = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    embeddings = weights.pop("embeddings")
    embeddings[0] = 0
    scale = np.abs(embeddings).max() / 127
    np.savez_compressed(
        path,
        features=np.frombuffer("\n".join(rows).encode(), np.uint8),
        embeddings=np.round(embeddings / scale).astype(np.int8),
        scale=scale,
        temperature=temperature,
        **weights,
    )


if __name__ == "__main__":
    main()
