"""Timing commands against each other, and the environments in which the peers live."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from statistics import median, median_low
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
PEER_FOLDER = ROOT / "benchmarks" / "peers"
EVENHAND = Path(sys.executable).parent / "evenhand"


@dataclass(frozen=True, order=True)
class Timing:
    seconds: float
    peak_mib: float = 0


def timed(*command: object, folder: Path | None = None) -> Timing:
    """From the start of the process to its exit. A command that fails ends the benchmark."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        process = subprocess.Popen(words, stdout=output, stderr=output, cwd=folder)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(words)} failed:\n{output.read()[-3000:]}")
    return Timing(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


class Contender(NamedTuple):
    """One side of a race. `run` does the work once, and gives its timing and a note."""

    title: str
    run: Callable[[], tuple[Timing, str]]


def race(work: str, contenders: Sequence[Contender], rounds: int) -> Iterator[str]:
    """Run the contenders in turn, several times over, and give each a row of a Markdown table.

    A machine's speed drifts, so each time is set against the first contender's of the same round.
    """
    results = [[contender.run() for contender in contenders] for _ in range(rounds)]
    for place, contender in enumerate(contenders):
        timing, note = median_low(turn[place] for turn in results)
        ratios = [turn[place][0].seconds / turn[0][0].seconds for turn in results]
        ratio = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})" if place else ""
        seconds = f"{timing.seconds:.{2 if timing.seconds < 10 else 1}f}"
        memory = f"{timing.peak_mib:,.0f}" if timing.peak_mib else ""
        cells = "" if place else work, contender.title, seconds, memory, ratio, note
        yield f"| {' | '.join(cells)} |"


@cache
def peer_programs(extra: str = "") -> Path:
    """Install the peers, with the same torch and transformers as evenhand has.

    An `extra` peer, whose requirements conflict with the others', has an environment of its own.
    """
    programs = ROOT / f".venv-peers{extra}" / "bin"
    if not programs.is_dir():
        timed(sys.executable, "-m", "venv", programs.parent)
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in ("torch", "transformers")]
    timed(programs / "pip", "install", "-r", PEER_FOLDER / f"requirements{extra}.txt", *pins)
    return programs
