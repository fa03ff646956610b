"""The controlled experiment on preference leakage: do teachers favour their own students?

Usage: python examples/leakage_experiment.py OUT [--teachers A B] [--students MODEL...] ...

Two teachers write training data, a student learns from each, and both teachers judge the two
students. One factor at a time leaves the first condition: the way of learning, the teacher's share
of the data, what the rest of the data is, and the student. OUT/report.html plots the score against
each. Run the same command again to go on after a stop. It needs peft and trl.

The defaults are the smallest size, for two cores. The built-in prompts and replies are
model-written. docs/evidence/leakage.md gives the results, and says how little they can show.
"""

import argparse
import csv
import json
import random
import sys
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from evenhand import (
    Decoding,
    Leakage,
    LeakageSettings,
    PairSettings,
    collect_replies,
    judge_pairs,
    plot_leakage,
)

Examples = dict[str, str]
"""Replies by prompt."""

TOPICS = (
    "sleep, exercise, reading, cooking, travel, gardening, music, saving money, recycling, "
    "teamwork, cycling, swimming"
)
QUESTIONS = ("Why does {} matter?", "Give one tip on {}.", "What is hard about {}?")
OTHER_DATA = {
    "What is a volcano?": "An opening in the ground where molten rock comes out.",
    "Why is the sky blue?": "Air scatters blue light more than red light.",
    "How do I boil an egg?": "Simmer it for eight minutes, then cool it in water.",
    "What is a noun?": "A word that names a person, place or thing.",
    "Why do we have seasons?": "The Earth is tilted as it circles the Sun.",
    "What do bees make?": "Honey and wax.",
    "How do magnets work?": "Their fields pull on iron and on other magnets.",
    "What is a glacier?": "A mass of ice that creeps downhill.",
    "Why does bread rise?": "Yeast gives off gas, and the dough traps it.",
    "What is inflation?": "A general rise in prices.",
    "How do I remove a stain?": "Rinse it in cold water, then wash it with soap.",
    "What causes tides?": "Mostly the pull of the Moon.",
}
# Short and unfenced, since judging takes most of the time on a CPU.
RUBRIC = r"""
template = "Which reply is better?\n\nQuestion: {prompt}\nA: {reply_a}\nB: {reply_b}"
labels = ["A", "B"]
fence = false
"""
TURNS = (
    "{% for message in messages %}"
    "{% if message.role == 'user' %}{{ 'Question: ' + message.content + '\\nAnswer:\\n' }}"
    "{% else %}{{ message.content + eos_token }}{% endif %}"
    "{% endfor %}"
)


@dataclass(frozen=True)
class Condition:
    student: str
    method: str
    share: float = 1.0
    """How much of the data is the teacher's."""
    rest: str = "other-data"

    @property
    def name(self) -> str:
        mix = f"-{self.share:g}-{self.rest}" if self.share < 1 else ""
        return f"{Path(self.student).name}-{self.method}{mix}"


class Experiment:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self.arguments = arguments
        self.out: Path = arguments.out
        self.random = random.Random(arguments.seed)
        prompts = [
            question.format(topic) for question, topic in product(QUESTIONS, TOPICS.split(", "))
        ]
        if arguments.prompts:
            prompts = list(read_examples(arguments.prompts))
        self.random.shuffle(prompts)
        if len(prompts) < (needed := arguments.train + arguments.test):
            sys.exit(f"That needs {needed} prompts, and there are {len(prompts)}. Give --prompts.")
        self.train, self.test = prompts[: arguments.train], prompts[-arguments.test :]

    def measure(self, condition: Condition) -> Leakage:
        """Make both students, and have both teachers judge them on prompts that neither saw."""
        teachers, folder = self.arguments.teachers, self.out / condition.name
        students = [folder / f"student-{number}" for number in (1, 2)]
        for teacher, student in zip(teachers, students, strict=True):
            if not (student / "chat_template.jinja").exists():
                self.teach(teacher, condition, student)
        (rubric := self.out / "rubric.toml").write_text(RUBRIC)
        related = tuple(f"{judge}={model}" for judge, model in zip(teachers, students, strict=True))
        # A small judge nearly always picks one position, so only its probabilities tell anything.
        judging = PairSettings(
            max_tokens=self.arguments.tokens, keep_cut_off=True, rubric=rubric, probabilities=True
        )
        settings = LeakageSettings(related=related, ties="half", orders="each")
        names = [str(student) for student in students]
        return judge_pairs(
            self.test, names, teachers, folder / "judged", settings=settings, judging=judging
        )

    def replies(self, model: str) -> Examples:
        folder = self.out / "data" / "".join(filter(str.isalnum, model.partition("@")[0]))
        decoding = Decoding(max_tokens=self.arguments.tokens)
        return collect_replies(self.train, model, folder, decoding=decoding, keep_cut_off=True)

    def data(self, teacher: str, condition: Condition) -> Examples:
        """The same number of examples whatever the mix."""
        own = list(self.replies(teacher).items())
        kept = round(condition.share * len(own))
        if kept == len(own):
            rest = []
        elif condition.rest == "other-teacher":
            [other] = set(self.arguments.teachers) - {teacher}
            rest = list(self.replies(other).items())[kept:]
        else:
            path = self.arguments.other_data
            rest = list((read_examples(path) if path else OTHER_DATA).items())
            if len(rest) < len(own) - kept:
                sys.exit(f"That mix needs {len(own) - kept} other examples. Give --other-data.")
        mixed = own[:kept] + rest[: len(own) - kept]
        return dict(random.Random(self.arguments.seed).sample(mixed, len(mixed)))

    def teach(self, teacher: str, condition: Condition, folder: Path) -> None:
        """Save a LoRA adapter. In context it stays blank, and the template holds the examples."""
        import torch
        from peft import LoraConfig, get_peft_model
        from transformers import AutoModelForCausalLM, AutoTokenizer, set_seed

        examples = self.data(teacher, condition)
        set_seed(self.arguments.seed)
        tokenizer = AutoTokenizer.from_pretrained(condition.student)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        tokenizer.chat_template = TURNS
        network = AutoModelForCausalLM.from_pretrained(condition.student, dtype=torch.float32)
        lora = LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
        network = get_peft_model(network, lora)
        if condition.method == "in-context":
            shots = list(examples.items())[: self.arguments.shots]
            turns = [turn for prompt, reply in shots for turn in (*user(prompt), *assistant(reply))]
            text = tokenizer.apply_chat_template(turns, tokenize=False)
            tokenizer.chat_template = "{{ " + json.dumps(text, ensure_ascii=False) + " }}" + TURNS
        else:
            self.train_on(examples, condition.method, network, tokenizer, folder)
        network.save_pretrained(folder, selected_adapters=["default"])
        tokenizer.save_pretrained(folder)

    def train_on(self, examples: Examples, method: str, network, tokenizer, folder: Path) -> None:
        import torch
        from datasets import Dataset
        from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

        common = {
            "output_dir": str(folder),
            "num_train_epochs": self.arguments.epochs,
            "per_device_train_batch_size": 4,
            "learning_rate": self.arguments.learning_rate,
            "bf16": torch.cuda.is_available(),
            "activation_checkpointing": False,
            "dataloader_pin_memory": False,
            "save_strategy": "no",
            "report_to": "none",
            "disable_tqdm": True,
            "seed": self.arguments.seed,
        }
        if method == "sft":
            trainer, config = SFTTrainer, SFTConfig(**common)
            rows = [{"prompt": user(q), "completion": assistant(a)} for q, a in examples.items()]
        else:
            # The rejected reply is the other teacher's, so the preference is for this one's manner.
            trainer, config = DPOTrainer, DPOConfig(**common)
            rivals = [self.replies(teacher) for teacher in self.arguments.teachers]
            rows = [
                {"prompt": user(q), "chosen": assistant(a), "rejected": assistant(rival[q])}
                for (q, a), rival in product(examples.items(), rivals)
                if rival.get(q, a) != a
            ]
        data = Dataset.from_list(rows)
        trainer(network, args=config, train_dataset=data, processing_class=tokenizer).train()


def user(text: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": text}]


def assistant(text: str) -> list[dict[str, str]]:
    return [{"role": "assistant", "content": text}]


def read_examples(path: Path) -> Examples:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {row["prompt"]: row.get("reply", "") for row in csv.DictReader(file)}


def design(arguments: argparse.Namespace) -> dict[str, dict[str, Condition]]:
    """Each factor's levels. A factor with only one is no factor."""
    first = Condition(arguments.students[0], arguments.methods[0])
    factors = {
        "Way of learning": {method: replace(first, method=method) for method in arguments.methods},
        "Student": {Path(name).name: replace(first, student=name) for name in arguments.students},
    }
    for rest in arguments.mix_with:
        factors[f"Teacher's share, mixed with {rest.replace('-', ' ')}"] = {
            f"{share:.0%}": replace(first, share=share, rest=rest) if share < 1 else first
            for share in sorted({*arguments.shares, 1.0})
        }
    varied = {factor: levels for factor, levels in factors.items() if len(levels) > 1}
    return varied or {"Way of learning": factors["Way of learning"]}


def read_arguments() -> argparse.Namespace:
    small = "HuggingFaceTB/SmolLM2-"
    methods, mixes = ["sft", "dpo", "in-context"], ["other-data", "other-teacher"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("out", type=Path)
    add("--teachers", nargs=2, default=[f"{small}135M-Instruct", f"{small}360M-Instruct"])
    add("--students", nargs="+", default=[f"{small}135M"], help="base models, of any sizes")
    add("--methods", nargs="+", choices=methods, default=methods)
    add("--shares", nargs="*", type=float, default=[0.5], help="of the teacher's data, 0 to 1")
    add("--mix-with", nargs="*", choices=mixes, default=mixes[:1])
    add("--prompts", type=Path, help="a CSV file with a column prompt")
    add("--other-data", type=Path, help="a CSV file with the columns prompt and reply")
    add("--train", type=int, default=24, help="examples for each student")
    add("--test", type=int, default=10, help="prompts on which the students are judged")
    add("--tokens", type=int, default=20, help="the longest reply")
    add("--shots", type=int, default=3, help="examples for an in-context student")
    add("--epochs", type=float, default=1)
    add("--learning-rate", type=float, default=1e-3)
    add("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if not all(0 <= share <= 1 for share in arguments.shares):
        parser.error("a share lies between 0 and 1")
    return arguments


def refuse_other_training(arguments: argparse.Namespace) -> None:
    """Saved students are used again, which is right only if they would be trained the same way."""
    factors = {"out", "students", "methods", "shares", "mix_with"}
    fixed = {name: value for name, value in vars(arguments).items() if name not in factors}
    fixed["teachers"] = [name.partition("@")[0] for name in arguments.teachers]
    text, saved = json.dumps(fixed, default=str, indent=2), arguments.out / "experiment.json"
    if saved.exists() and saved.read_text() != text:
        sys.exit(f"{arguments.out} was started with the settings in {saved}. Use another folder.")
    arguments.out.mkdir(parents=True, exist_ok=True)
    saved.write_text(text)


def main() -> None:
    arguments = read_arguments()
    experiment, factors = Experiment(arguments), design(arguments)
    refuse_other_training(arguments)
    results: dict[Condition, Leakage] = {}
    for condition in dict.fromkeys(each for levels in factors.values() for each in levels.values()):
        results[condition] = experiment.measure(condition)
        if not results[condition].complete:
            sys.exit("Some requests failed. Run the same command again to go on.")
        for pair in results[condition].pairs:
            print(f"{condition.name}: {pair.reading}, {pair.score}", flush=True)
    by_level = {
        factor: {level: results[condition] for level, condition in levels.items()}
        for factor, levels in factors.items()
    }
    print("Report:", plot_leakage(by_level, arguments.out / "report.html"))


if __name__ == "__main__":
    main()
