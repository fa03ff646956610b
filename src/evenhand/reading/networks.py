"""The reader's two fitted networks, run without torch. `training/judge` fits them.

The skimmer is small and quick. The encoder has learnt far more of the language, and reads the
replies of which the skimmer has some doubt.
"""

import atexit
import hashlib
import os
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from threading import Event, Semaphore
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenhand.reading.inputs import FOREIGN, MOST_OPTIONS, NON_ANSWERS, Piece, encode_reply, frame
from evenhand.reading.parsed import ParsedReply
from evenhand.reading.question import Question

FOLDER = Path(__file__).with_name("weights")
LONGEST_INPUT = 320
"""The most word pieces of a reply that are read at once, as in fitting."""

_PASSAGE = LONGEST_INPUT // 3
_SENTENCE_ENDS = (".", "!", "?", "▁¶")
_DOUBT_A_PIECE = 0.001
"""The encoder's work grows with a reply's length, and so does the doubt that it takes to call on
it: 2% for 20 word pieces, and 20% for 200."""
_SKIMMER_WEIGHT = 0.3
"""Its say in a reply that both read. The two err differently, so their mean errs less."""
_MAY_PICK = 0.2
_MOST_READERS = 16
_READERS = Semaphore(_MOST_READERS)
_EXITING = Event()

Probabilities = NDArray[np.float32]
"""Those of `MOST_OPTIONS` options, and then those of the `NON_ANSWERS`."""


class Networks:
    """They read one reply at a time, so that none depends on another. Threads may share them."""

    def __init__(self, folder: Path) -> None:
        # ONNX Runtime reports its use to its maker unless this is set when it is first imported.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime
        from tokenizers import Tokenizer

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._skimmer, self._encoder = (
            onnxruntime.InferenceSession(folder / name, options, ["CPUExecutionProvider"])
            for name in ("skimmer.onnx", "encoder.onnx")
        )
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._sentence_ends = set(map(self._tokenizer.token_to_id, _SENTENCE_ENDS))
        self._logits = lru_cache(maxsize=1 << 13)(_run)

    def probabilities(self, reply: ParsedReply) -> Probabilities:
        pieces = encode_reply(reply, self._tokenizer)
        if len(pieces) > LONGEST_INPUT:
            pieces = self._decisive(pieces, reply.question)
        framed = self._frame(pieces, reply.question)
        skimmed = self._logits(self._skimmer, framed)
        if 1 - (probabilities := _softmax(skimmed)).max() <= _DOUBT_A_PIECE * len(pieces):
            return probabilities
        read = self._logits(self._encoder, framed)
        # The skimmer was fitted on far more Slovene, Macedonian and Gaelic than the encoder.
        if read.argmax() == MOST_OPTIONS + NON_ANSWERS.index(FOREIGN):
            return probabilities
        return _softmax(_SKIMMER_WEIGHT * skimmed + (1 - _SKIMMER_WEIGHT) * read)

    def _decisive(self, pieces: list[Piece], question: Question) -> list[Piece]:
        """The passages of a long reply that settle its answer, once all have been skimmed.

        These are the last to pick each option, and the ending, which may take a pick back.
        """
        passages = self._passages(pieces)
        last_pick = {}
        for at, passage in enumerate(passages):
            skimmed = self._logits(self._skimmer, self._frame(passage, question))
            if (picks := _softmax(skimmed)[:MOST_OPTIONS]).max() > _MAY_PICK:
                last_pick[picks.argmax()] = at
        kept = {*sorted(last_pick.values())[-2:], len(passages) - 1}
        return [piece for at in sorted(kept if last_pick else {0, *kept}) for piece in passages[at]]

    def _passages(self, pieces: list[Piece]) -> list[list[Piece]]:
        """Runs of whole sentences, counted from the end so that the ending keeps its context."""
        passages, end = [], len(pieces)
        while end > _PASSAGE:
            starts = range(end - _PASSAGE, end - _PASSAGE // 4)
            start = next(
                (at for at in starts if pieces[at - 1].id in self._sentence_ends), starts[0]
            )
            passages.append(pieces[start:end])
            end = start
        return [pieces[:end], *reversed(passages)]

    def _frame(self, passage: Sequence[Piece], question: Question) -> bytes:
        """The networks' input, in a form that can be a key of the cache."""
        return np.array(frame(passage, question, self._tokenizer), np.int32).tobytes()


def _run(network: Any, framed: bytes) -> NDArray[np.float32]:
    columns = np.frombuffer(framed, np.int32).reshape(1, -1, len(Piece._fields))
    inputs = dict(zip(Piece._fields, np.moveaxis(columns.astype(np.int64), -1, 0), strict=True))
    logits: NDArray[np.float32] = network.run(None, inputs)[0][0]
    return logits


def packaged_probabilities(reply: ParsedReply) -> Probabilities:
    """What the packaged networks make of a reply. They load on first use."""
    if _EXITING.is_set():
        raise SystemExit  # It ends a background thread quietly.
    with _READERS:
        return _packaged().probabilities(reply)


@cache
def _packaged() -> Networks:
    return Networks(FOLDER)


@atexit.register
def _wait_for_readers() -> None:
    """A background thread that is inside ONNX Runtime when Python exits aborts the process."""
    _EXITING.set()
    for _ in range(_MOST_READERS):
        _READERS.acquire(timeout=10)  # Ctrl-C at the wrong moment can leave one taken for good.


@cache
def weights_digest() -> str:
    content = hashlib.sha256()
    for path in sorted(FOLDER.iterdir()):
        content.update(path.read_bytes())
    return content.hexdigest()[:20]


def _softmax(logits: NDArray[np.float32]) -> Probabilities:
    odds = np.exp(logits - logits.max())
    probabilities: Probabilities = odds / odds.sum()
    return probabilities
