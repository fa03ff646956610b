"""Running a command and measuring it, and the environment in which the peers live."""

import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
EVENHAND = Path(sys.executable).parent / "evenhand"


@dataclass(frozen=True, order=True)
class Timing:
    seconds: float
    peak_mib: float | None = None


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


@cache
def peer_programs() -> Path:
    """Install the peers, with the same torch and transformers as evenhand has."""
    programs = ROOT / ".venv-peers" / "bin"
    if not programs.is_dir():
        timed(sys.executable, "-m", "venv", programs.parent)
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in ("torch", "transformers")]
    timed(programs / "pip", "install", "-r", ROOT / "benchmarks/peers/requirements.txt", *pins)
    return programs
