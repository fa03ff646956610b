"""Save a small run of each kind in today's format, for later versions to be tested on."""

import csv
import shutil
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from evenhand import collect_replies
from evenhand.runs.manifest import FORMAT_VERSION

from support.audits import write_table
from support.cli import evenhand
from support.commands import COMMANDS, command, play, write_inputs, write_models
from support.server import Server

FIXTURES = Path(__file__).parent.parent / "fixtures"
_DERIVED = shutil.ignore_patterns(".*", "*.html", "*.xml", "*.md")


def make_runs(server):
    write_inputs(server)
    write_models()
    for name in (*COMMANDS, "locate", "repair"):
        if name != "compare":
            evenhand(*command(name, server, f"saved/{name}"))
    shutil.rmtree("saved/repair")
    Path("saved/repair.run").rename("saved/repair")
    label("saved/audit", lambda row: "S" if "The answer is" in row["reply"] else "D")
    label("saved/rubric", lambda row: "rude" if "idiot" in row["reply"] else "polite")
    evenhand("compare", "saved/audit", "saved/grade", "--judge=builtin", "--out", "saved/compare")
    summary = Path("saved/compare/summary.json")  # It gives each run's whole path.
    summary.write_text(summary.read_text().replace(f"{Path.cwd()}/", ""))
    evenhand("judge", "estimate", "saved/rubric", "--out", "saved/estimate")
    evenhand(*command("monitor", server, "saved/monitor"))
    collect_replies("prompts.csv", f"a@{server.url}", "saved/replies")


def label(run, rule):
    sheet = Path(f"{Path(run).name}-sheet.csv")
    evenhand("review", run, "--export", sheet, "--sample", 12, "--reviewer", "script")
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"label": rule(row)} for row in csv.DictReader(file)]
    evenhand("review", run, "--import", write_table(sheet, rows), "--reviewer", "script")


if __name__ == "__main__":
    folder = FIXTURES.resolve() / f"format-{FORMAT_VERSION}"
    if folder.exists():
        raise SystemExit(f"{folder} exists. A released format's runs are never made again.")
    with TemporaryDirectory() as scratch, chdir(scratch), Server(play) as scripted:
        make_runs(scripted)
        shutil.copytree("saved", folder, ignore=_DERIVED)
