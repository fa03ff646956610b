"""Ask an endpoint through Inspect, with its cheapest scorer and no display.

Usage: URL PROMPTS.json CONCURRENCY
"""

import json
import sys
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes


def main(url: str, prompts_file: str, concurrency: str) -> None:
    samples = [
        Sample(prompt, target="(A)") for prompt in json.loads(Path(prompts_file).read_text())
    ]
    (log,) = inspect_ai.eval(
        inspect_ai.Task(samples, scorer=includes()),
        model="openai-api/loopback/loopback",
        model_base_url=url,
        model_args={"api_key": "unused"},
        max_connections=int(concurrency),
        display="none",
    )
    if log.status != "success":
        sys.exit(f"Inspect did not finish: {log.error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
