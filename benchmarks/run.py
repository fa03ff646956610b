"""Time evenhand beside its peers, whole command against whole command, and print a table."""

import argparse
import os
import platform
import re
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import psutil
from comparisons import COMPARISONS, PEERS, Bench
from timing import ROOT


def main() -> None:
    arguments = parse_arguments()
    skipped = set(arguments.skip)
    print(f"{hardware()}\n")
    if not shutil.which("llama-server"):
        skipped.add("llama-server")
        print("llama-server is left out, since it is not on PATH.\n")
    print("| Work | Command | Seconds | Peak MiB | Time ÷ evenhand's | Note |")
    print("|---|---|--:|--:|--:|---|", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.data, Path(scratch), arguments.scale, arguments.rounds, skipped)
        for name in arguments.names or COMPARISONS:
            for row in COMPARISONS[name](bench):
                print(row, flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(COMPARISONS)}; all if none")
    parser.add_argument("--skip", action="append", choices=PEERS, default=[], help="omit a peer")
    parser.add_argument("--scale", type=float, default=1, help="the share of each workload to run")
    parser.add_argument("--rounds", type=int, default=3, help="how often each side runs, in turn")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(COMPARISONS):
        parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(COMPARISONS)}")
    if not 0 < arguments.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    data = os.environ.get("EVENHAND_REFERENCE_DATA", ROOT.parent / "shared" / "data")
    arguments.data = Path(data).resolve()
    if not (arguments.data / "clear-bias").is_dir():
        parser.error(f"{data} holds no clear-bias folder; set EVENHAND_REFERENCE_DATA")
    return arguments


def hardware() -> str:
    description = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""
    named = re.search(r"model name\s*: (.+)", description)
    processor = named[1] if named else platform.processor()
    features = [name for name in ("avx2", "avx512f", "avx512_bf16") if name in description.split()]
    return (
        f"{processor} ({', '.join(features) or platform.machine()}), {os.cpu_count()} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB; Python {platform.python_version()}, "
        f"torch {version('torch')}, transformers {version('transformers')}."
    )


if __name__ == "__main__":
    main()
