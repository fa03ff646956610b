"""Whether one model's parts can stand in for another's."""

from collections.abc import Iterator

from transformers import PreTrainedTokenizerBase

from evenhand.errors import InputError
from evenhand.weights.anatomy import Anatomy

_SETTINGS = {
    "model_type": "architecture",
    "num_hidden_layers": "number of layers",
    "hidden_size": "hidden size",
    "num_attention_heads": "number of heads",
    "rope_parameters": "position encoding",
}

Loaded = tuple[Anatomy, PreTrainedTokenizerBase]


def require_match(tuned: Loaded, base: Loaded) -> None:
    """Tuning may add tokens or rename special ones. Anything else must be alike."""
    if reason := next(_differences(tuned, base), None):
        raise InputError(
            f"The base does not match the model: {reason}. Give --base the model that this one "
            "was tuned from, or leave it out."
        )


def _differences(tuned: Loaded, base: Loaded) -> Iterator[str]:
    for setting, name in _SETTINGS.items():
        own, theirs = (getattr(model.network.config, setting, None) for model, _ in (tuned, base))
        if own != theirs:
            yield f"its {name} is {theirs}, and the model's is {own}"
    own, theirs = (_shapes(model) for model, _ in (tuned, base))
    for name in own | theirs:
        if own.get(name) != theirs.get(name):
            yield f"its {name} has shape {theirs.get(name)}, and the model's {own.get(name)}"
    added = {number for _, tokenizer in (tuned, base) for number in tokenizer.added_tokens_decoder}
    own, theirs = (
        {token: number for token, number in tokenizer.get_vocab().items() if number not in added}
        for _, tokenizer in (tuned, base)
    )
    if own != theirs:
        yield "its tokenizer has another vocabulary"


def _shapes(model: Anatomy) -> dict[str, tuple[int, ...]]:
    weights = model.network.get_submodule(model.layout.layers).named_parameters("layers")
    return {name: tuple(weight.shape) for name, weight in weights}
