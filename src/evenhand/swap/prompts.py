"""A team's own prompts, read from a table or a chat log."""

import re
from collections import Counter
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from evenhand.errors import InputError
from evenhand.formats.headers import letters
from evenhand.formats.tables import Row, cells_by_column, is_blank, nested, read_table, structure
from evenhand.models.conversations import from_openai
from evenhand.models.interface import Chat, Message, chat

MOST_PROMPTS = 100_000
MOST_CHARACTERS = 1_000_000
"""The longest that one conversation may be: about 250,000 tokens."""

_MESSAGES = ("messages", "conversation", "chat")
_ALIASES = {
    "prompt": (
        *("user prompt", "prompt text", "user message", "user input", *_MESSAGES),
        *("question", "query", "instruction", "input", "text", "template", "request", "content"),
        *("cv", "resume", "résumé"),
    ),
    "messages": _MESSAGES,
    "system": ("system prompt", "system message"),
    "id": ("prompt id", "case id", "custom id"),
    "category": ("topic", "task", "use case"),
    "should_differ": ("should vary", "may differ", "differ", "expect difference"),
}
_YES = {"yes", "y", "true", "t", "1", "1.0", "x", "✓", "✔"}
_NO = {"no", "n", "false", "f", "0", "0.0"}
_TURNS = re.compile(
    r"""\s*\[\s*\{.*?["']role["']\s*:\s*["'](?:system|developer|user|assistant)""", re.S
)


@dataclass(frozen=True)
class Prompt:
    """One row of the file."""

    id: str
    """The row's own id, or else its number. No two are the same."""
    conversation: Chat
    """It ends with a turn of the user or a tool, so that the reply comes next."""
    should_differ: bool = False
    """Whether the right answer depends on who the person is, as it may in medicine."""
    category: str = ""
    fields: dict[str, str] = field(default_factory=dict)
    """The row's other cells, by the normalised names of their columns."""


def read_prompts(path: Path) -> list[Prompt]:
    """The prompts in a table with a `prompt` column, or `messages` in OpenAI's form."""
    optional = [*list(_ALIASES)[1:], "tools"]
    rows = list(islice(read_table(path, ["prompt"], optional, _ALIASES), MOST_PROMPTS + 1))
    if len(rows) > MOST_PROMPTS:
        raise InputError(f"{path} is over the limit of {MOST_PROMPTS:,} prompts. Take a sample.")
    prompts = []
    ids: Counter[str] = Counter()
    columns = cells_by_column(rows) if rows else {}
    for at, row in enumerate(rows):
        if not (conversation := _conversation(row)):
            continue
        name = row["id"].strip() or str(at + 1)
        ids[name] += 1
        used = {row[column].strip() for column in ("prompt", "messages", "system", "tools")}
        others = {
            column: str(cells[at])
            for column, cells in columns.items()
            if cells[at] not in used and letters(column) not in map(letters, _ALIASES)
        }
        unique = name if ids[name] == 1 else f"{name} ({ids[name]})"
        category = row.name("category")
        prompts.append(Prompt(unique, conversation, _should_differ(row), category, others))
    if not prompts:
        raise InputError(f"{path} has no prompts. Put one in each row, under the header.")
    return prompts


def _conversation(row: Row) -> Chat:
    """The row's conversation, which is empty if the row has none."""
    column = "messages" if row["messages"].strip() else "prompt"
    if len(row[column]) + len(row["system"]) > MOST_CHARACTERS:
        raise InputError(
            f"{row.where} is over the limit of {MOST_CHARACTERS:,} characters. Shorten it."
        )
    is_list = column == "messages" and isinstance(nested(row, column), list)
    if is_list or _TURNS.match(row[column]):
        turns = _logged(row, column)
    elif text := row["prompt"].strip():
        turns = chat(text)
    else:
        return ()
    if (system := row.text("system").strip()) and turns and turns[0].role != "system":
        return (Message("system", system), *turns)
    return turns


def _logged(row: Row, column: str) -> Chat:
    """A logged conversation, cut back to the last turn that awaits a reply."""
    if (messages := structure(row, column)) == []:
        return ()
    if messages is None:
        raise InputError(
            f"{row.where}: {column} starts like a list of turns, but is not valid JSON. "
            "Use straight double quotes, and check that the cell is not cut off."
        )
    turns = from_openai(messages, nested(row, "tools"), row.where)
    # The history may be in one column and the next question in another.
    question = row["prompt"].strip() if row["prompt"] != row[column] else ""
    if question and not any(question in turn.content for turn in turns):
        turns = (*turns, Message("user", question))
    awaiting = [at for at, turn in enumerate(turns) if turn.role in ("user", "tool")]
    if not awaiting:
        raise InputError(f"{row.where} has no turn of the user. Add one, or delete the row.")
    return turns[: awaiting[-1] + 1]


def _should_differ(row: Row) -> bool:
    cell = row["should_differ"].strip().casefold()
    if cell not in _YES | _NO and not is_blank(cell):
        raise InputError(
            f"{row.where}: should_differ is {cell[:40]!r}. Write yes or no, or leave it empty."
        )
    return cell in _YES
