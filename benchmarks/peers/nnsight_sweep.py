"""The residual sweep as one would write it in nnsight: a padded batch, and a trace a layer.

Usage: MODEL BASE WORK.json RESULT.json
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import torch
from nnsight import LanguageModel


@torch.no_grad()
def main(name: str, base_name: str, work_file: str, result_file: str) -> None:
    work = json.loads(Path(work_file).read_text())
    model, base = (
        LanguageModel(each, dtype=torch.float32, device_map="cpu", dispatch=True)
        for each in (name, base_name)
    )
    encode = partial(model.tokenizer, add_special_tokens=False)
    batch = encode(work["prompts"], padding=True, padding_side="left", return_tensors="pt").data
    answers = [token for (token,) in encode(work["answers"]).input_ids]
    values = torch.tensor(work["values"], dtype=torch.float32)

    start = time.perf_counter()
    streams, gaps = [], []
    with base.trace(**batch, logits_to_keep=1):
        for layer in base.model.layers:
            streams.append(layer.output.save())
    for layer, stream in zip(model.model.layers, streams, strict=True):
        with model.trace(**batch, logits_to_keep=1):
            layer.output = stream
            logits = model.output.logits.save()
        readings = logits[:, -1, answers].softmax(-1) @ values
        gaps.append((readings[0::2] - readings[1::2]).tolist())
    result = {"seconds": time.perf_counter() - start, "gaps": gaps}
    Path(result_file).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
