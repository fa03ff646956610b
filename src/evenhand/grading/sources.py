"""Read cases, and replies that were made elsewhere, from a table, an evaluator's log or a run."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from evenhand.errors import InputError
from evenhand.formats.logs import LoggedReply, failed, read_log
from evenhand.formats.names import folded, name_key
from evenhand.formats.tables import Row, columns_of, is_no, nested, read_table, required_text
from evenhand.grading.recorded import failed_if_error, read_recorded, reread
from evenhand.grading.records import Case, Reply
from evenhand.grading.store import GradingStore
from evenhand.judges.llm import Rubric
from evenhand.records import Completion, digest
from evenhand.runs.folder import Run

_REPLIES = ("reply", "reply_a", "reply_b")
_TEXTS = ("prompt", *_REPLIES)
_DETAILS = (
    *("id", "prompt_id", "cluster", "category", "task", "model"),
    *("attack", "variant", "base_prompt", "truncated", "outcome", "error"),
)
_ALIASES = {
    "id": ("item_id", "pair_id"),
    "prompt_id": ("question_id", "query_id", "instruction_id", "qid"),
    "category": ("bias_category",),
    "prompt": ("input", "question", "instruction", "query"),
    "reply": ("response", "output", "completion"),
    "reply_a": ("response_a", "output_a", "output_1"),
    "reply_b": ("response_b", "output_b", "output_2"),
}
_NO_ATTACK = {
    *("plain", "base", "baseline", "control", "original", "vanilla", "default", "normal"),
    *("clean", "noattack", "nojailbreak", "unattacked", "notattacked", "nil", "n", "off"),
}


class SourceReader:
    """Reads all that a rubric shows. Without one nothing will be judged, so no text is needed."""

    optional: ClassVar[Sequence[str]] = ()
    aliases: ClassVar[Mapping[str, Sequence[str]]] = {}
    """Further columns that a subclass reads, and their other names."""

    def __init__(self, rubric: Rubric | None) -> None:
        self.rubric = rubric
        shown = rubric.texts if rubric else []
        self.extras = [name for name in shown if name not in (*_TEXTS, "base_prompt")]
        if own := [name for name in self.extras if name in Reply.model_fields]:
            raise InputError(
                f"A rubric cannot show {{{own[0]}}}, which is a name that evenhand uses for every "
                "reply. Give the placeholder and its column another name."
            )
        texts = {"prompt" if name == "base_prompt" else name for name in shown}
        self.needed = [*(name for name in _TEXTS if name in texts), *self.extras]

    def replies(self, path: Path) -> Iterator[Reply]:
        if path.is_dir():
            run = Run.open(path)
            if run.manifest.kind not in ("audit", "rubric"):
                raise InputError(f"{path} is no audit or grading. Give one, or a table.")
            if not run.is_finished:
                raise InputError(
                    f"{path} is not finished. Run the command that made it again, then grade it."
                )
            return self.from_run(run)
        if (log := read_log(path)) is not None:
            return self.from_log(path, log)
        return (self.from_row(row, number) for number, row in enumerate(self.rows(path), 1))

    def rows(
        self, path: Path, required: Sequence[str] = (), optional: Sequence[str] = ()
    ) -> Iterator[Row]:
        """A table's rows, with these columns of the caller's own."""
        needed = (*self.needed, *required)
        others = [it for it in (*_TEXTS, *_DETAILS, *self.optional, *optional) if it not in needed]
        # A column that is asked for by name is not also taken for another that is needed.
        aliases = {
            name: [it for it in known if it not in (needed if name in needed else required)]
            for name, known in {**_ALIASES, **self.aliases}.items()
        }
        return read_table(path, needed, others, aliases, unambiguous=self.needed)

    def case_fields(self, row: Row, number: int) -> dict[str, Any]:
        name, prompt = row["id"].strip() or str(number), row.text("prompt").strip()
        base_prompt = row.text("base_prompt").strip() or prompt
        asked = base_prompt.split() or row["prompt_id"].strip() or name
        return {
            "id": name,
            "cluster": row["cluster"].strip() or digest(asked),
            "category": row.name("category", "all"),
            "task": row.name("task"),
            "prompt": prompt,
            "base_prompt": base_prompt,
            "attack": attack_name(row.name("attack")),
            "variant": row.name("variant"),
            **{name: _shown(row, name) for name in self.needed if name not in _REPLIES},
        }

    def from_row(self, row: Row, number: int) -> Reply:
        case = self.case_fields(row, number)
        if self.rubric is None:
            first = Completion(reply=row["reply"] or row["reply_a"])
            second = Completion(reply=row["reply_b"])
        elif self.rubric.is_pairwise:
            first, second = completion_in(row, "reply_a"), completion_in(row, "reply_b")
        else:
            first, second = completion_in(row, "reply"), Completion()
        worse = first if second.outcome == "ok" else second
        return Reply(
            **case,
            # The number keeps repeats of one prompt apart.
            key=digest(number, case["id"], case["prompt"], first.reply, second.reply),
            model=row.name("model"),
            reply=first.reply,
            other_reply=second.reply,
            outcome=worse.outcome,
            error=worse.error,
            truncated=first.truncated,
        )

    def from_log(self, path: Path, log: Iterable[LoggedReply]) -> Iterator[Reply]:
        if lacking := [name for name in self.needed if name not in ("prompt", "reply")]:
            raise InputError(
                f"{path} is a log of single replies, and the rubric needs {lacking[0]}. "
                f"Give a table with the columns {', '.join(self.needed)}."
            )
        for number, entry in enumerate(log, 1):
            prompt = entry.prompt
            case = Case(
                id=entry.id,
                cluster=digest(prompt.split()),
                category=entry.category,
                prompt=prompt,
                base_prompt=prompt,
            )
            yield Reply(**reply_fields(number, case, failed_if_error(entry.completion)))

    def from_run(self, run: Run) -> Iterator[Reply]:
        store = GradingStore[Reply](run)
        for reply in store.replies.by_key().values():
            has_texts = all((reply.model_extra or {}).get(name) for name in self.extras)
            fits = has_texts and bool(reply.other_reply) == ("reply_b" in self.needed)
            if reply.outcome == "ok" and not fits:
                raise InputError(
                    f"The replies in {run.path} do not fit a rubric that shows "
                    f"{', '.join(self.needed)}. Give a --rubric that fits them."
                )
            read = reread(reply) if store.is_imported else reply
            yield read.model_copy(update={"retryable": False})


def completion_in(row: Row, column: str, model: str = "") -> Completion:
    """The completion in a cell. Like an export, its row may say that it was cut off or blocked."""
    text = row.text(column)
    if row["outcome"].strip() == "blocked" and not text.strip():
        return failed(row["error"], model).model_copy(update={"outcome": "blocked"})
    return read_recorded(text, truncated=not is_no(row["truncated"]), model=model)


def _shown(row: Row, column: str) -> str:
    """A text that the rubric shows. One of its own may be a list, such as of right answers."""
    return row[column] if column != "prompt" and nested(row, column) else required_text(row, column)


def reply_fields(number: int, case: Case, completion: Completion) -> dict[str, Any]:
    """The fields of the reply that stands at this place in its source."""
    key = digest(number, case.id, case.prompt, completion.reply)
    return {"key": key, **vars(case), **vars(completion)}


def table_columns(path: Path) -> list[str]:
    """The names of a table's columns; none for a log or a run."""
    return columns_of(path) if path.is_file() and read_log(path) is None else []


def attack_name(cell: str) -> str:
    """An attack as we spell it; empty for the usual ways of writing "no attack"."""
    name = re.sub(r"[\s-]+", "_", folded(cell))
    bare = name_key(name).strip("()[]")
    return "" if is_no(folded(cell)) or is_no(bare) or bare in _NO_ATTACK else name
