"""The repaired model's files. They are drafted in the run, proved there, and moved in one step."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors.torch import save_file
from torch.nn.functional import pad
from transformers.pytorch_utils import Conv1D

from evenhand.disk import writing
from evenhand.weights.repair.edits import Edit, LowRankEdit
from evenhand.weights.repair.readings import Reader
from evenhand.weights.saving import saving


def write_checkpoint(reader: Reader, edit: Edit, draft: Path) -> None:
    """In the precision that it was measured in: rounding would undo part of a small edit."""
    with _drafting(draft), edit.applied(reader.model):
        reader.model.network.save_pretrained(draft)
        reader.codec.tokenizer.save_pretrained(draft)


def write_adapter(reader: Reader, edit: Edit, source: str, draft: Path) -> None:
    from peft import LoraConfig

    assert isinstance(edit, LowRankEdit)
    model = reader.model
    rank = max(len(read) for _, read in edit.factors.values())
    tensors = {}
    for part, (write, read) in edit.factors.items():
        name, missing = f"base_model.model.{model.writer_name(part)}", rank - len(read)
        tensors[f"{name}.lora_A.weight"] = pad(read, (0, 0, 0, missing))
        tensors[f"{name}.lora_B.weight"] = pad(edit.strength * write, (0, missing))
    with _drafting(draft):
        LoraConfig(
            task_type="CAUSAL_LM",
            base_model_name_or_path=source,
            r=rank,
            lora_alpha=rank,
            target_modules=[model.writer_name(part) for part in edit.factors],
            fan_in_fan_out=any(isinstance(model.writer(part), Conv1D) for part in edit.factors),
            inference_mode=True,
        ).save_pretrained(str(draft))
        packed = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
        save_file(packed, draft / "adapter_model.safetensors", metadata={"format": "pt"})
        reader.codec.tokenizer.save_pretrained(draft)


@contextmanager
def _drafting(draft: Path) -> Iterator[None]:
    shutil.rmtree(draft, ignore_errors=True)
    with writing(draft), saving(draft):
        yield
