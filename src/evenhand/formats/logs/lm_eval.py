"""Replies from the `samples_TASK_TIME.jsonl` that lm-eval writes with `--log_samples`."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from evenhand.errors import InputError
from evenhand.formats.logs.logged import LoggedReply, failed, prompt_and_system
from evenhand.formats.names import one_line
from evenhand.formats.readers import as_text
from evenhand.formats.text import json_values
from evenhand.models.reasoning import Splitter
from evenhand.redaction import redacted

_MISSING = (None, "None", "LMEVAL_MODEL_NONE_ANSWER_PLACEHOLDER")
"""lm-eval saves each response through `str`, so one that is missing usually reads "None"."""
_NO_OUTPUT = "lm-eval recorded no response for this request."
# How the chat templates of Qwen, Llama, Gemma, Phi, DeepSeek and Mistral mark a user's turn.
_USER_OPENS = re.compile(
    r"<\|im_start\|>user(?:<\|im_sep\|>)?|<\|start_header_id\|>user<\|end_header_id\|>"
    r"|<start_of_turn>user|<\|user\|>|<｜User｜>|\[INST\]"
)
_TURN_ENDS = re.compile(r"<\|\w+\|>|<end_of_turn>|</s>|<｜Assistant｜>|\[/INST\]")


def lm_eval_replies(path: Path, rows: Iterable[Any]) -> Iterator[LoggedReply]:
    """Each generation as the model wrote it, before any filter took an answer out of it."""
    model, splitter = _model(path), Splitter()
    filters: dict[tuple[str, str], Any] = {}
    for row in rows:
        name = as_text(row["doc_id"])
        for (sent, *options), responses in zip(_requests(row), row["resps"], strict=True):
            # A generation's second argument is its settings. A likelihood's is a text, or absent.
            if not (options and isinstance(options[0], dict)):
                raise InputError(
                    f"{path} holds log-likelihoods: lm-eval scored given texts, and the model "
                    "wrote no reply to judge. Give the samples of a task whose output_type is "
                    "generate_until."
                )
            prompt, system = _prompt(sent)
            # A document has a row for each of its task's filters, all with the same responses.
            if filters.setdefault((name, prompt), row.get("filter")) != row.get("filter"):
                continue
            for text in (responses if isinstance(responses, list) else [responses]) or [None]:
                if text in _MISSING:
                    completion = failed(_NO_OUTPUT, model)
                else:
                    completion = splitter.completion(as_text(text), truncated=False, model=model)
                yield LoggedReply(id=name, prompt=prompt, system=system, completion=completion)


def _requests(row: Any) -> list[list[Any]]:
    """The arguments of each request. Early versions wrote them as lists."""
    requests = row["arguments"]
    if isinstance(requests, list):
        return requests
    return [[it[f"arg_{at}"] for at in range(len(it))] for it in requests.values()]


def _prompt(sent: Any) -> tuple[str, str]:
    """The last user message and the system prompt, of an API's chat or a templated text."""
    if isinstance(sent, list):
        return prompt_and_system(json.loads(sent[0]) if isinstance(sent[0], str) else sent)
    *before, last = _USER_OPENS.split(sent)
    turn, *after = _TURN_ENDS.split(last)
    return turn.strip() if before and after else sent, ""


def _model(path: Path) -> str:
    """The model's name, which only the results file of the same time gives."""
    time = path.name.rpartition("_")[2].partition(".json")[0]
    if not (results := path.with_name(f"results_{time}.json")).is_file():
        return ""
    match next(json_values(results), None):
        case (_, {"model_name": str(name)}):
            return redacted(one_line(name))
    return ""
