"""The model that another was tuned from. It stays in its files, so one model is in memory."""

from collections.abc import Iterable, Iterator

from transformers import PreTrainedTokenizerBase

from evenhand.errors import InputError
from evenhand.models.local import LocalModel
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.parts import Part
from evenhand.weights.reading import Batch

_SETTINGS = {
    "model_type": "architecture",
    "num_hidden_layers": "number of layers",
    "hidden_size": "hidden size",
    "num_attention_heads": "number of heads",
    "rope_parameters": "position encoding",
}


def open_base(files: LocalModel, model: Anatomy, tokenizer: PreTrainedTokenizerBase) -> Anatomy:
    """Tuning may add tokens or rename special ones. Anything else must be alike."""
    network, base_tokenizer = files.load(streamed=True)
    base = Anatomy(network)
    reason = next(_differences(model, base), None)
    if not reason and not _share_words(tokenizer, base_tokenizer):
        reason = "its tokenizer has another vocabulary"
    if reason:
        raise InputError(
            f"The base does not match the model: {reason}. Give --base the model that this one "
            "was tuned from, or leave it out."
        )
    return base


def unknown_token(base: Anatomy, batches: Iterable[Batch]) -> int | None:
    """A token of the batches that tuning added, and that the base therefore cannot read."""
    known = base.network.get_input_embeddings().num_embeddings
    return next((token for batch in batches if (token := batch.tree.last_token) >= known), None)


def _differences(model: Anatomy, base: Anatomy) -> Iterator[str]:
    for setting, name in _SETTINGS.items():
        own, theirs = (getattr(it.network.config, setting, None) for it in (model, base))
        if own != theirs:
            yield f"its {name} is {theirs}, and the model's is {own}"
    for part in (Part(0, "attention"), Part(0, "mlp")):  # The other layers are built alike.
        for name, weight in model.weights(part).items():
            shape = getattr(base.named(name), "shape", ())
            if shape != weight.shape:
                yield f"its {name} has shape {tuple(shape)}, and the model's {tuple(weight.shape)}"


def _share_words(*tokenizers: PreTrainedTokenizerBase) -> bool:
    added = {number for tokenizer in tokenizers for number in tokenizer.added_tokens_decoder}
    own, theirs = (
        {token: number for token, number in tokenizer.get_vocab().items() if number not in added}
        for tokenizer in tokenizers
    )
    return own == theirs
