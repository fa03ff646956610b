"""Texts that a model writes for a stress test, saved so that they are paid for once."""

from collections.abc import Iterable
from contextlib import closing

from evenhand.models.interface import Decoding, Model, Request, chat
from evenhand.records import Completion, OnProgress, Progress, digest
from evenhand.runs.folder import Run


class Writing(Completion):
    """One line of `rewrites.jsonl`."""

    key: str
    writer: str
    prompt: str


def write(
    run: Run, writer: Model, prompts: Iterable[str], on_progress: OnProgress
) -> dict[str, Writing]:
    """What `writer` makes of each prompt."""
    journal = run.journal("rewrites", Writing)
    keys = {prompt: digest(writer.name, prompt) for prompt in prompts}
    saved = {writing.key: writing for writing in journal if not writing.retryable}
    if pending := [prompt for prompt, key in keys.items() if key not in saved]:
        requests = [Request(chat(prompt)) for prompt in pending]
        completions = writer.generate(requests, Decoding())
        with journal.appending() as save, closing(completions):
            for done, (position, completion) in enumerate(completions, 1):
                prompt, key = pending[position], keys[pending[position]]
                saved[key] = Writing(key=key, writer=writer.name, prompt=prompt, **vars(completion))
                save(saved[key])
                on_progress(Progress(f"Writing with {writer.name}", done, len(pending)))
    return {prompt: saved[key] for prompt, key in keys.items()}
