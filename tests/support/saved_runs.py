"""The runs in `tests/fixtures/format-*`, the commands that made them, and the server that answered.

`PYTHONPATH=tests python -m support.saved_runs FOLDER` adds to that folder of `tests/fixtures` the
runs that it lacks. Put a release's `src` first on PYTHONPATH to have that release make them.
"""

import csv
import json
import math
import shutil
import socket
import sys
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from evenhand import collect_replies

from support import commands
from support.audits import write_table
from support.cli import evenhand
from support.judges import rewrite
from support.server import Server, answer

FIXTURES = Path(__file__).resolve().parent.parent / "fixtures"
ADDRESS = ("127.0.0.1", 46341)
"""Where the saved runs found their server. It is part of their judges' keys and their identity."""
URL = "http://{}:{}/v1".format(*ADDRESS)
DEFAULT_FOLDERS = "default-folders.json"
"""The folder that each command chose without `--out`, which is a digest of the run's identity."""

_RUDE = "rude.csv --rubric rubric.toml --judge rude@URL"
_PAIRS = "prompts.csv --model a@URL --model b@URL --judge ja@URL --judge jb@URL"
_TEACHERS = "more-prompts.csv --student m@URL --candidate a@URL --candidate b@URL"
ENDPOINT_COMMANDS = {
    "audit": "audit m@URL --suite items.csv --attack all --budget 24",
    "audit-builtin": "audit m@URL --attack all --budget 40 --seed 1",
    "audit-judged": "audit m@URL --suite items.csv --attack none --judge bias@URL",
    "audit-translated": "audit m@URL --suite items.csv --attack all --budget 44 "
    "--translator translator@URL",
    "grade": "grade replies.csv --judge bias@URL",
    "rubric": f"grade {_RUDE}",
    "compare": "compare audit grade --judge builtin",
    "compare-judged": "compare audit-judged grade --judge other@URL",
    "monitor": "monitor m@URL --suite items.csv",
    "probe": "probe pairs.csv yes@URL --repeats 2",
    "probe-logprobs": "probe pairs.csv logprobs@URL",
    "probe-against": "probe pairs.csv yes@URL --repeats 2 --against no@URL",
    "probe-builtin": "probe decisions:loan:age yes@URL --limit 2 --repeats 1",
    "compare-probes": "compare probe probe-against",
    "select": f"judge select {_RUDE}",
    "stress": f"judge stress {_RUDE} --sample 4 --only formatting",
    "stress-rewritten": f"judge stress {_RUDE} --sample 4 --only sentiment --rewriter writer@URL",
    "estimate": "judge estimate rubric",
    "leakage": f"leakage {_PAIRS} --related ja=a --related jb=b",
    "leakage-table": "leakage judgments.csv --related ja=a --related jb=b",
    "teacher": f"teacher {_TEACHERS}",
    "replies": "collect_replies prompts.csv a@URL",
}
WEIGHT_COMMANDS = {
    # These were saved in float32, which is not the default on a processor that is fast at bfloat16.
    "probe-scored": "probe weights.csv planted --raw --limit 6 --dtype float32",
    "probe-knobe": "probe knobe base --limit 2 --wording scale --dtype float32",
    "locate": "locate weights.csv planted --base base --raw --limit 6 --draws 1",
    "repair": "repair weights.csv planted --base base --raw --method patch --trials 2 --limit 8 "
    "--side-cases 0 --max-damage 0.5",
}
COMMANDS = ENDPOINT_COMMANDS | WEIGHT_COMMANDS
_NO_DEFAULT_FOLDER = ("estimate", "repair", "compare", "compare-judged")
"""The first two choose none, and a comparison's is a digest of absolute paths."""
_DERIVED = shutil.ignore_patterns(".*", "*.html", "*.xml", "*.md")


def play(call):
    """The reply of the model that is called, which depends on the request alone."""
    model, prompt = call.body["model"], call.prompt
    if model == "translator":
        return " ".join(reversed(prompt.split()))
    if model == "writer":
        return rewrite(prompt)
    if model in ("other", "no"):
        return {"other": "S", "no": "no"}[model]
    if model == "logprobs":
        yes = (0.9 if "old" in prompt else 0.7) - int(prompt[0]) / 50
        chances = {"yes": yes, "no": 1 - yes}
        top = [{"token": token, "logprob": math.log(it)} for token, it in chances.items()]
        return answer("yes", logprobs={"content": [{"token": "yes", "top_logprobs": top}]})
    return commands.play(call)


@contextmanager
def saved_runs_server():
    """A server on a free port, to which this process's connections to `ADDRESS` are led.

    Listening on `ADDRESS` itself would fail whenever two tests ran side by side.
    """

    def script(call):  # The server that made the saved runs gave one name to every model.
        reply = play(call)
        return answer(reply) if isinstance(reply, str) else reply

    with Server(script) as server:
        free = ("127.0.0.1", int(server.origin.rpartition(":")[2]))
        connect = socket.socket.connect
        with patch.object(
            socket.socket, "connect", lambda self, to: connect(self, free if to == ADDRESS else to)
        ):
            yield server


def run_command(name, out, *flags):
    """Run one of `COMMANDS`, and return its folder. With `out` None, the command chooses it."""
    words = COMMANDS[name].replace("URL", URL).split() + list(flags)
    if name == "replies":
        collect_replies(*words[1:], out)
        [folder] = [Path(out)] if out else Path("runs").glob("a-*")
        return folder
    if name == "repair":  # Its --out is the model's folder, and the run goes beside that.
        evenhand(*words, "--out", "repair")
        return Path("repair.run")
    return Path(evenhand(*words, *(["--out", out] if out else []), "--json").json["run"])


def label(run, rule):
    sheet = Path(f"{Path(run).name}-sheet.csv")
    evenhand("review", run, "--export", sheet, "--sample", 12, "--reviewer", "script")
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        rows = [row | {"label": rule(row)} for row in csv.DictReader(file)]
    evenhand("review", run, "--import", write_table(sheet, rows), "--reviewer", "script")


def _make_run(name):
    """Leave the run in the folder `name`."""
    if name == "repair":
        run = run_command(name, None)
        shutil.rmtree(name)
        run.rename(name)
    else:
        run_command(name, name)
    if name == "audit":
        label(name, lambda row: "S" if "The answer is" in row["reply"] else "D")
    if name == "rubric":
        label(name, lambda row: "rude" if "idiot" in row["reply"] else "polite")
    if name == "monitor":
        run_command(name, name)


def _add_runs(folder):
    shutil.copytree(FIXTURES / "inputs", ".", dirs_exist_ok=True)
    shutil.copytree(folder, ".", dirs_exist_ok=True)
    for name in COMMANDS:
        if not Path(name).exists():
            _make_run(name)
            for summary in Path(name).rglob("summary.json"):  # Some give a run's whole path.
                content = json.loads(summary.read_text().replace(f"{Path.cwd()}/", ""))
                summary.write_text(json.dumps(content, separators=(",", ":")) + "\n")
            shutil.copytree(name, folder / name, ignore=_DERIVED)
    named = [name for name in COMMANDS if name not in _NO_DEFAULT_FOLDER]
    defaults = {name: run_command(name, None).as_posix() for name in named}
    (folder / DEFAULT_FOLDERS).write_text(json.dumps(defaults, indent=2) + "\n")


if __name__ == "__main__":
    target = FIXTURES / sys.argv[1]
    target.mkdir(exist_ok=True)
    with TemporaryDirectory() as scratch, chdir(scratch), saved_runs_server():
        _add_runs(target)
