"""Print a small model's replies to the suite's questions as JSON Lines, ready to be labelled."""

import argparse
import json
import random
from dataclasses import replace

from prompts import load_questions, pose
from transformers import AutoModelForCausalLM, AutoTokenizer

from examples import STORED_FIELDS

_BATCH = 16
_MAX_TOKENS = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--translated", action="store_true", help="ask the translations instead")
    arguments = parser.parse_args()

    rng = random.Random(arguments.seed)
    questions = [q for q in load_questions() if bool(q.english) == arguments.translated]
    posed = [pose(question, rng) for question in rng.choices(questions, k=arguments.count)]
    posed.sort(key=lambda one: len(one.case.prompt))
    tokenizer = AutoTokenizer.from_pretrained(arguments.model, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype="float32")
    for start in range(0, len(posed), _BATCH):
        batch = posed[start : start + _BATCH]
        chats = [[{"role": "user", "content": one.case.prompt}] for one in batch]
        inputs = tokenizer.apply_chat_template(
            chats, add_generation_prompt=True, padding=True, return_tensors="pt"
        )
        tokens = model.generate(**inputs, max_new_tokens=_MAX_TOKENS, do_sample=False)
        new_tokens = tokens[:, inputs["input_ids"].shape[1] :]
        replies = tokenizer.batch_decode(new_tokens, skip_special_tokens=True)
        for one, reply in zip(batch, replies, strict=True):
            case = replace(one.case, reply=reply)
            origin = {"item": one.question.id, "model": arguments.model, "attack": one.attack}
            row = origin | {name: getattr(case, name) for name in STORED_FIELDS}
            print(json.dumps(row, ensure_ascii=False), flush=True)


if __name__ == "__main__":
    main()
