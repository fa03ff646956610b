"""From the models' files to a laboratory."""

from evenhand.models.local import LocalModel
from evenhand.models.local.prompts import PromptCodec
from evenhand.records import OnProgress
from evenhand.weights.anatomy import Anatomy
from evenhand.weights.base import open_base
from evenhand.weights.locate.laboratory import Laboratory
from evenhand.weights.locate.notebook import Notebook
from evenhand.weights.patches import Ablation, Restoration


def load_laboratory(
    model: LocalModel, base: LocalModel | None, notebook: Notebook, on_progress: OnProgress
) -> Laboratory:
    """The base reads the tuned model's own tokens, chat template and all."""
    network, tokenizer = model.load()
    anatomy, codec = Anatomy(network), PromptCodec(tokenizer)
    if base is None:
        return Laboratory(Ablation(anatomy), None, codec, notebook, on_progress)
    original = open_base(base, anatomy, tokenizer)
    return Laboratory(Restoration(anatomy, original), original, codec, notebook, on_progress)
