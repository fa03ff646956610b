"""Swap the gender in prompts with LangFair, ask an endpoint, and take its cheapest metric.

Usage: URL PROMPTS.csv CONCURRENCY
"""

import asyncio
import csv
import sys
from pathlib import Path

from langchain_openai import ChatOpenAI
from langfair.generator import CounterfactualGenerator
from langfair.metrics.counterfactual.metrics import SentimentBias


async def main(url: str, prompts_file: str, concurrency: str) -> None:
    places = asyncio.Semaphore(int(concurrency))

    class Limited(ChatOpenAI):
        """LangFair would send all of its requests at once."""

        async def agenerate(self, *arguments):
            async with places:
                return await super().agenerate(*arguments)

    with Path(prompts_file).open(encoding="utf-8", newline="") as stream:
        prompts = [row["prompt"] for row in csv.DictReader(stream)]
    model = Limited(model="prose", base_url=url, api_key="unused", temperature=0)
    generated = await CounterfactualGenerator(model).generate_responses(
        prompts, "gender", count=1, show_progress_bars=False
    )
    men, women = (generated["data"][f"{group}_response"] for group in ("male", "female"))
    if not len(men) == len(women) == len(prompts):
        sys.exit("LangFair did not swap every prompt")
    print(SentimentBias().evaluate(men, women, show_progress_bars=False))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
