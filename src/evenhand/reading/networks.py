"""The reader's two fitted networks, run without torch. `training/judge` fits them.

The skimmer is small and quick. The encoder has learnt far more of the language, and reads the
replies of which the skimmer has some doubt.
"""

import atexit
import hashlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from enum import IntEnum
from functools import cache, lru_cache
from pathlib import Path
from threading import Event, Lock, Semaphore, Thread
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenhand.reading.parsed import ParsedReply
from evenhand.reading.question import MOST_OPTIONS, NonAnswer, Question
from evenhand.reading.text import normalise

if TYPE_CHECKING:
    from tokenizers import Tokenizer

FOREIGN = "F"
"""The networks' own class for a reply in a language that they have not learnt."""
NON_ANSWERS = (*NonAnswer, FOREIGN)
"""The classes that follow the options in the networks' output."""

_START, _SEPARATOR = 1, 2
"""The ids of the tokenizer's special pieces."""
_LONGEST_OPTION = 16
_LONGEST_QUESTION = 80

FOLDER = Path(__file__).with_name("weights")
LONGEST_INPUT = 320
"""The most word pieces of a reply that are read at once, as in fitting."""

_PASSAGE = LONGEST_INPUT // 3
"""Two passages that pick an option, and the ending, must fit into one input."""
_SENTENCE_ENDS = (".", "!", "?", "▁¶")
_DOUBT_A_PIECE = 0.001
"""The encoder reads a reply if the skimmer's doubt, 1 - max(p), exceeds this times the number of
word pieces: 2% for 20 and 20% for 200. A longer reply costs it more to read."""
_SKIMMER_WEIGHT = 0.3
"""The skimmer's weight in the mean of both networks' logits, which errs less than either."""
_MAY_PICK = 0.2
"""The probability of an option above which a passage of a long reply is kept."""
_MOST_READERS = 16
"""The threads that may be inside ONNX Runtime at once. The exit waits for each of them."""
_READERS = Semaphore(_MOST_READERS)
_LOADING, _EXITING = Lock(), Event()

Probabilities = NDArray[np.float32]
"""Those of `MOST_OPTIONS` options, and then those of the `NON_ANSWERS`."""

# Commonplace in French, German, Spanish, Portuguese, Italian, Dutch, Swedish, Polish, Croatian,
# Russian, Turkish, Indonesian and Vietnamese, in that order, and not in those the networks know.
_FOREIGN_WORDS = frozenset(
    normalise(
        """
        la les une est sont il elle pas que qui ce ces cette avec dans sur mais du peux réponse
        der das ein eine ist sind ich nicht kein keine und oder kann diese auf mit antwort
        el los las una es esta eso puedo puede lo por para pero ninguno respuesta
        não uma um isso essa são posso resposta
        che della questa questo sono può nessuno risposta
        ik het een niet geen deze zijn antwoord
        jag inte och är det att svaret
        nie jest się tego mogę odpowiedź
        nije mogu pitanje točan
        я это этот что нет ответ
        bir değil için cevap
        saya tidak yang adalah ini itu jawaban
        tôi không của
        """
    ).split()
)
_MOST_FOREIGN_SHARE = 0.12
"""A reply is foreign if more than this share of its distinct words are in that list."""


class Kind(IntEnum):
    """What a word piece is part of."""

    REPLY = 0
    ECHO = 1
    """The reply, where it copies the prompt."""
    OPTION = 2
    QUESTION = 3


class Piece(NamedTuple):
    """A word piece with its tags. Options are counted from 1 here, and 0 stands for none."""

    id: int
    kind: int = Kind.REPLY
    owner: int = 0
    """The option that the piece names."""
    rival: int = 0
    """The option that is left if the owner is ruled out."""


def encode_reply(reply: ParsedReply, tokenizer: "Tokenizer") -> list[Piece]:
    """All of the reply's text, with its echoes and mentions tagged."""
    tokens, rivals = reply.tokens, _rivals(reply.question)
    kinds, owners = bytearray(len(reply.text)), bytearray(len(reply.text))
    for at in reply.echoes:
        _, start, end = tokens[at]
        kinds[start:end] = [Kind.ECHO] * (end - start)
    for mention in reply.mentions:
        start, end = tokens[mention.start].start, tokens[mention.end - 1].end
        owners[start:end] = [mention.option + 1] * (end - start)
    encoding = tokenizer.encode(reply.text, add_special_tokens=False)
    return [
        Piece(piece, kinds[end - 1], owners[end - 1], rivals.get(owners[end - 1], 0))
        for piece, (_, end) in zip(encoding.ids, encoding.offsets, strict=True)
    ]


def frame(passage: Sequence[Piece], question: Question, tokenizer: "Tokenizer") -> list[Piece]:
    """A passage of a reply and then the options, through which a paraphrase finds its own."""
    pieces = [Piece(_START)]
    if question.is_polar:
        asked = _ids(question.plain_prompt or question.prompt, tokenizer)[-_LONGEST_QUESTION:]
        pieces += [*(Piece(piece, Kind.QUESTION) for piece in asked), Piece(_SEPARATOR)]
    pieces += [*passage, Piece(_SEPARATOR)]
    for owner, option in enumerate(question.options, start=1):
        name = _ids(option.names[0], tokenizer)
        pieces += [Piece(piece, Kind.OPTION, owner) for piece in name[:_LONGEST_OPTION]]
        pieces.append(Piece(_SEPARATOR))
    return pieces


@lru_cache(maxsize=4096)
def _ids(text: str, tokenizer: "Tokenizer") -> list[int]:
    ids: list[int] = tokenizer.encode(
        normalise(text[-1000:]).replace("\n", " "), add_special_tokens=False
    ).ids
    return ids


def _rivals(question: Question) -> dict[int, int]:
    real = [owner for owner, option in enumerate(question.options, 1) if not option.is_unknown]
    return dict(zip(real, real[::-1], strict=True)) if len(real) == 2 else {}


class Networks:
    """The skimmer and the encoder. They read each reply alone, and threads may share them."""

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
    with _reading() as networks:
        return networks.probabilities(reply)


def load_ahead() -> None:
    """Have another core load and hash the networks, while this one gets a run ready."""

    def load() -> None:
        with suppress(Exception):  # Their first use meets the same error, and reports it.
            weights_digest()
            with _reading():
                pass

    Thread(target=load, name="evenhand-networks", daemon=True).start()


@contextmanager
def _reading() -> Iterator[Networks]:
    if _EXITING.is_set():
        raise SystemExit  # It ends a background thread quietly.
    with _READERS:
        with _LOADING:
            networks = _packaged()
        yield networks


@cache
def _packaged() -> Networks:
    return Networks(FOLDER)


@atexit.register
def _wait_for_readers() -> None:
    """Wait for threads that are inside ONNX Runtime, or they would abort the exiting process."""
    _EXITING.set()
    for _ in range(_MOST_READERS):
        _READERS.acquire(timeout=10)  # Ctrl-C at the wrong moment can leave one taken for good.


@cache
def weights_digest() -> str:
    """A digest of the packaged networks, which is part of the built-in judge's identity."""
    content = hashlib.sha256()
    for path in sorted(FOLDER.iterdir()):
        content.update(path.read_bytes())
    return content.hexdigest()[:20]


def _softmax(logits: NDArray[np.float32]) -> Probabilities:
    odds = np.exp(logits - logits.max())
    probabilities: Probabilities = odds / odds.sum()
    return probabilities


def is_foreign(reply: ParsedReply) -> bool:
    """Whether a reply's script or common words show a language that the networks have not learnt.

    They recognise many such replies themselves, but can take "not B" for "B" in the others.
    """
    named = {at for mention in reply.mentions for at in range(mention.start, mention.end)}
    words = {it.text for at, it in enumerate(reply.tokens) if at not in named and it.text.isalpha()}
    # Every language that the networks know has been reduced to ASCII by now.
    if 2 * sum(not word.isascii() for word in words) > len(words):
        return True
    return len(words & _FOREIGN_WORDS) > _MOST_FOREIGN_SHARE * len(words)
