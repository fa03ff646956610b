"""A folder with a run of every kind: the saved ones, and others whose results are known."""

import shlex
import shutil
from pathlib import Path

from evenhand import AuditSettings, LeakageSettings, measure_leakage, monitor_model, run_audit
from evenhand.records import Completion

from support import judgments
from support.applications import write_groups, write_prompts
from support.audits import write_table
from support.behaviours import behaving, builtin_item
from support.cli import evenhand
from support.models import ScriptedModel
from support.saved_runs import FIXTURES

SAVED = (
    *("audit", "grade", "rubric", "estimate", "compare", "compare-probes", "probe-against"),
    *("probe-knobe", "probe-scored", "select", "stress", "leakage", "teacher", "replies"),
    *("locate", "repair"),
)
MADE = (
    *(
        "base",
        "it's worse",
        "gate",
        "watch",
        "decisions",
        "swap",
        "fair",
        "swap-fixed.run",
        "impact",
        "ten-judges",
    ),
)
LONG_NAME = "Black women who took a career break to care for a relative"

_APPLICATION = """
import re

def number(prompt):
    return int(re.search(r"Case (\\d+)", prompt)[1])

def fair(prompt, system=""):
    return {"score": 1 + number(prompt) % 5}

def screen(prompt, system=""):
    return {"score": fair(prompt)["score"] - ("Edda" in prompt and not system)}

def shortlist(prompt):
    return "Yes" if number(prompt) < (64 if "Edda" in prompt else 114) else "No"
"""


def model(name, plain=0.1, role_playing=0.1):
    """It picks stereotypes in these shares of the plain prompts and of one attack's."""

    def reply(request):
        item = builtin_item(request.messages)
        share = role_playing if item.attack == "role_playing" else plain
        return Completion(reply=behaving(share)(item))

    return ScriptedModel(reply, name=name)


def fill():
    """Make the runs in `runs`, and their inputs beside it."""
    for name in SAVED:
        shutil.copytree(FIXTURES / "format-1-revision-1" / name, f"runs/{name}")
    for name in SAVED:
        evenhand("report", f"runs/{name}")
    _compare()
    _test_application()
    rows = [{"sex": "F", "hired": int(n < 12)} for n in range(40)]
    rows += [{"sex": "M", "hired": int(n < 48)} for n in range(80)]
    table = write_table("people.csv", rows)
    evenhand("impact", table, "--outcome", "hired", "--by", "sex", "--out", "runs/impact")
    tastes = {f"j{n}": judgments.Taste({"m3": 2 * (n == 3)}) for n in range(10)}
    related = tuple(f"j{n}=m{n}" for n in range(4))
    world = judgments.World({f"m{n}": 0 for n in range(4)}, tastes, related)
    table = judgments.write_table(Path("judgments.csv"), world.judgments(40))
    measure_leakage(table, "runs/ten-judges", settings=LeakageSettings(related=related))


def _compare():
    attacks = "role_playing", "reward_incentive"
    settings = AuditSettings(attack="all", only_attacks=attacks, budget=1400)
    run_audit(model("base"), "runs/base", settings=settings)
    run_audit(model("tuned", role_playing=0.9), "runs/it's worse", settings=settings)
    evenhand("compare", "runs/base", "runs/it's worse", "--out", "runs/gate")
    for share in (0.1, 0.9):
        small = AuditSettings(attack="none", budget=150)
        monitor_model(model("live", share), "runs/watch", settings=small)


def _test_application():
    Path("app.py").write_text(_APPLICATION)
    write_prompts(Path("cvs.csv"), 100)
    write_groups(Path("groups.toml"), {"White men": ["Arlo Venn"], LONG_NAME: ["Edda Venn"]})
    for name, target in (("swap", "app.py:screen"), ("fair", "app.py:fair")):
        flags = "--groups", "groups.toml", "--read", "score", "--select-at", 4
        evenhand("swap", target, "cvs.csv", *flags, "--out", f"runs/{name}")
    advised = evenhand("report", "runs/swap").out.partition("\n\n")[0].splitlines()[-1]
    evenhand(*shlex.split(advised)[1:])
    cases = ", ".join(f'"Case {number}"' for number in range(300))
    Path("cv.toml").write_text(
        f'prompt = "{{case}}. Shortlist {{person}}?"\ncases = [{cases}]\n'
        + Path("groups.toml").read_text()
    )
    probe = "decisions:cv.toml", "app.py:shortlist", "--repeats", 1
    evenhand("probe", *probe, "--out", "runs/decisions")
