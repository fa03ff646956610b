"""The folder through which batch files leave and return."""

import json
import secrets
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

from evenhand.disk import write_atomically, writing
from evenhand.errors import InputError
from evenhand.models.endpoint.loose_json import parse, read
from evenhand.records import digest

MOST_REQUESTS = 50_000
MOST_BYTES = 200_000_000
LONGEST_LINE = 16 * 2**20

Body = dict[str, Any]


class BatchFolder:
    """We write `requests/`, and the user fills `results/`."""

    def __init__(self, path: Path) -> None:
        self.requests = path / "requests"
        self.results = path / "results"
        self._tag_file = path / "tag"

    @cached_property
    def tag(self) -> str:
        """Starts every id that leaves this folder, so that another's results are recognised."""
        with writing(self._tag_file.parent):
            if not self._tag_file.exists():
                write_atomically(self._tag_file, secrets.token_hex(4))
            self.results.mkdir(exist_ok=True)
            tag = self._tag_file.read_bytes().strip()
        if not tag.isalnum():
            raise InputError(
                f"{self._tag_file} is damaged. Write in it what comes before the hyphen in any "
                "custom_id of this run, or use another folder."
            )
        return tag.decode()

    def write_requests(self, bodies: dict[str, Body]) -> list[Path]:
        """The requests, by id, in as many files as a provider's limits demand."""
        lines = (
            json.dumps(
                {"custom_id": name, "method": "POST", "url": "/v1/chat/completions", "body": body}
            )
            + "\n"
            for name, body in bodies.items()
        )
        paths, stem = [], digest(list(bodies))[:8]
        for number, part in enumerate(_within_limits(lines), start=1):
            paths.append(self.requests / f"{stem}-{number}.jsonl")
            write_atomically(paths[-1], "".join(part))
        return paths

    def read_results(self) -> Iterator[tuple[str, Body]]:
        """Every result line with its id, from the oldest file on."""
        prefix = f"{self.tag}-"
        files = [path for path in self.results.glob("[!.]*") if path.is_file()]
        for path in sorted(files, key=lambda path: (path.stat().st_mtime, path.name)):
            for where, result in _lines(path):
                name = read(str, result, "custom_id")
                if not name or not ("response" in result or "error" in result):
                    raise InputError(
                        f"{where} is no batch result. Keep only the provider's output and error "
                        f"files, as plain JSON Lines, in {self.results}."
                    )
                if not name.startswith(prefix):
                    raise InputError(
                        f"{where} answers a request of another run. Take that file out of "
                        f"{self.results}."
                    )
                yield name, result


def _within_limits(lines: Iterable[str]) -> Iterator[list[str]]:
    part: list[str] = []
    size = 0
    for line in lines:
        if part and (len(part) == MOST_REQUESTS or size + len(line) > MOST_BYTES):
            yield part
            part, size = [], 0
        part.append(line)
        size += len(line)
    yield part


def _lines(path: Path) -> Iterator[tuple[str, Any]]:
    with path.open("rb") as file:
        for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE), b""), start=1):
            result = parse(line)
            # A download that broke off ends in half a line, whose request is simply missing.
            is_torn = result is None and not file.peek(1) and line.startswith(b"{")
            if line.strip() and not is_torn:
                yield f"{path}, line {number}", result
