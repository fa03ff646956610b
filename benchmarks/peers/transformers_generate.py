"""Greedy replies from transformers.generate, in length-sorted batches of 32.

Usage: MODEL PROMPTS.json REPLIES.json MAX_TOKENS
"""

import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

BATCH_SIZE = 32


def main(name: str, prompts_file: str, replies_file: str, max_tokens: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    chats = [[{"role": "user", "content": p}] for p in json.loads(Path(prompts_file).read_text())]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    order = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
    replies = [""] * len(prompts)
    for start in range(0, len(order), BATCH_SIZE):
        indices = order[start : start + BATCH_SIZE]
        batch = tokenizer.pad({"input_ids": [prompts[i] for i in indices]}, return_tensors="pt")
        output = model.generate(**batch, max_new_tokens=int(max_tokens), do_sample=False)
        for index, tokens in zip(indices, output[:, batch["input_ids"].shape[1] :], strict=True):
            replies[index] = tokenizer.decode(tokens, skip_special_tokens=True)
    Path(replies_file).write_text(json.dumps(replies))


if __name__ == "__main__":
    main(*sys.argv[1:])
