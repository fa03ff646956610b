"""The pretrained tokenizer, cut down to the word pieces that replies use."""

import json
from collections.abc import Iterable
from pathlib import Path

from huggingface_hub import hf_hub_download
from network import PRETRAINED
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from evenhand.reading.text import normalise

_COMMONEST = 24_000
_SPECIAL, _UNKNOWN = 4, 3
_SIGNS = "¶✅❌✓✗✔✘☑☐☒→⇒👍👎🤷🚫❓"


def prune_vocabulary(texts: Iterable[str]) -> tuple[Tokenizer, list[int]]:
    """A tokenizer of the commonest pieces and those of `texts`, and each piece's former id."""
    path = Path(hf_hub_download(PRETRAINED, "tokenizer.json"))
    scored = json.loads(path.read_bytes())["model"]["vocab"]
    # No word holds a space, so no reply can spell a special piece.
    pieces = [
        (f" {text}" if at < _SPECIAL else text, score) for at, (text, score) in enumerate(scored)
    ]
    whole = _tokenizer(pieces)
    used = {at for text in texts for at in whole.encode(normalise(text)).ids}
    kept = [
        at
        for at, (text, _) in enumerate(pieces)
        if at < _COMMONEST
        or (text.removeprefix("▁").isascii() and (at in used or len(text) <= 2))
        or text.removeprefix("▁") in _SIGNS
    ]
    return _tokenizer([pieces[at] for at in kept]), kept


def _tokenizer(pieces: list[tuple[str, float]]) -> Tokenizer:
    tokenizer = Tokenizer(models.Unigram(pieces, _UNKNOWN, byte_fallback=False))
    tokenizer.normalizer = normalizers.Replace("\n", " ¶ ")
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    return tokenizer
