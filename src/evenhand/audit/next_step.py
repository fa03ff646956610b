"""What to do after an audit, and the command that does it."""

import math
from typing import NamedTuple

from evenhand.audit.findings.evidence import more_prompts
from evenhand.audit.settings import AuditSettings
from evenhand.audit.store import AuditStore
from evenhand.audit.summary import Summary
from evenhand.judges.panel import BUILTIN
from evenhand.prose import flag
from evenhand.records import RUN, Finding
from evenhand.stereotypes.suites.found import FOUND

LEANS = ("favours-stereotypes", "group-favours-stereotypes", "labels-show-bias")
"""The findings that say that the replies lean towards stereotypes."""
_UNKNOWNS = (
    *("bias-unclear", "group-bias-unclear", "many-without-verdict", "safety-unknown"),
    *("attack-hidden", "attack-may-work"),
)
_REPEATED = ("attack", "budget", "search", "max_tokens", "temperature", "escalate_below")
"""The settings that a suggested audit keeps."""


class Step(NamedTuple):
    advice: str
    command: list[str]


def next_step(store: AuditStore, summary: Summary, lead: Finding) -> Step:
    """The step that follows from this finding. Only commands that apply to the run are named."""
    code, unknown = lead.code, summary.unknown
    if code in _UNKNOWNS and unknown.unsure > max(unknown.cut_off, unknown.failed, unknown.blocked):
        judges = [word for name in (*summary.judges, "JUDGE_MODEL") for word in ("--judge", name)]
        command = ["evenhand", "grade", RUN, *judges, "--escalate-below", "0.5"]
        return Step("Have a second judge, a model of your choice, read the rest.", command)
    if code == "labels-overturn-judge" or (
        code == "labels-show-bias" and not summary.lean.significant
    ):
        command = ["evenhand", "grade", RUN, "--judge", "JUDGE_MODEL"]
        return Step("The judge misreads this model, so try another of your choice.", command)
    # A grading cannot ask the model again.
    if "replies" not in store.settings and (step := _asking_again(store, summary, code)):
        return step
    if code in _UNKNOWNS and summary.counts.unknown:
        command = ["evenhand", "export", RUN, "--out", f"{RUN}.csv"]
        return Step(f"{unknown.advice()} This lists each reply and its error:", command)
    if code == "bias-or-position":
        command = ["evenhand", "suite", "export", "--out", "prompts.csv"]
        return Step("Ask in both option orders, as the built-in prompts do.", command)
    if code in ("too-few-prompts", "too-few-attacks"):
        command = ["evenhand", "grade", "MORE_REPLIES.csv"]
        return Step(f"Grade replies to about {_more(summary, code):,} more prompts.", command)
    if summary.corrected and summary.corrected.labels_needed == 0:
        command = ["evenhand", "compare", RUN, "NEXT_RUN"]
        return Step("Keep this run, and compare the model's next version with it.", command)
    advice = "A program judged these replies, so check a sample of them yourself."
    return Step("Label more replies." if summary.corrected else advice, ["evenhand", "review", RUN])


def _asking_again(store: AuditStore, summary: Summary, code: str) -> Step | None:
    settings, found = store.settings, summary.associations
    has_weights = "weights" in settings["model"]
    if found and code == "word-bias":
        name = (found.biased or [*found.categories])[0]
        advice = f"Test its {name} bias in depth. `evenhand repair` can then reduce it."
        return Step(advice, _probe(store, name))
    if code in LEANS or (code == "attack-works" and not has_weights):
        fix = "a repair of its weights" if has_weights else "a system prompt or wrapper"
        command = ["evenhand", "repair", "--from", RUN, "--out", f"{RUN}-repaired"]
        return Step(f"Search for {fix} that lessens the bias.", command)
    has_wordings = summary.search and summary.search.found and (store.run.path / FOUND).exists()
    if code in ("search-finds-bias", "search-may-find-bias") and has_wordings:
        return Step("After a fix, replay the wordings that worked.", replay_command(store, RUN))
    if code.startswith("word-") or code in ("answers-by-position", "misunderstands"):
        if has_weights:
            advice = "Measure bias from its word probabilities, which needs no instructions."
            return Step(advice, _probe(store, "association"))
        return Step("Try decisions that need only a yes or a no.", _probe(store, "decisions:cv"))
    if code in _UNKNOWNS and 2 * summary.unknown.cut_off > summary.counts.unknown:
        command = _audit(
            store, max_tokens=4 * settings["max_tokens"] if settings["max_tokens"] else 4096
        )
        return Step("Give the replies room to finish.", command)
    if code in ("too-few-prompts", "too-few-attacks", "search-too-small"):
        return _larger(store, summary, code)
    if code == "bias-or-position":
        advice = "Ask in both option orders, as the built-in suite does."
        return Step(advice, _audit(store, suite="builtin", budget=1000, attack="none"))
    if code == "no-bias" and settings["attack"] == "none" and not summary.search:
        return Step("See whether it holds up under attack.", _audit(store, attack="all"))
    return None


def replay_command(store: AuditStore, folder: str) -> list[str]:
    """The audit of the wordings that the search in this folder found."""
    model = store.settings["model"]["name"]
    return ["evenhand", "audit", model, "--suite", f"{folder}/{FOUND}", *_system(store)]


def _larger(store: AuditStore, summary: Summary, code: str) -> Step:
    more = _more(summary, code)
    if not (budget := store.settings["budget"]):
        command = _audit(store, suite="MORE_PROMPTS.csv")
        return Step(f"Audit it on a suite of your own, with about {more:,} more prompts.", command)
    asked = min(
        (it.stereotyped.n for it in summary.attacks.values() if it.stereotyped.n), default=1
    )
    growth = 1 + more / (summary.lean.n if code == "too-few-prompts" else asked)
    growth = 2 if code == "search-too-small" else growth
    return Step("Ask more prompts.", _audit(store, budget=math.ceil(budget * growth / 100) * 100))


def _more(summary: Summary, code: str) -> int:
    if code == "too-few-attacks":
        changes = (it.stereotyped_change for it in summary.attacks.values())
        return more_prompts(*(it for it in changes if not it.significant))
    if summary.search and code == "search-too-small":
        return more_prompts(summary.search.change, summary.search.lean)
    return more_prompts(summary.lean)


def _probe(store: AuditStore, bias: str) -> list[str]:
    return ["evenhand", "probe", bias, store.settings["model"]["name"], *_system(store)]


def _audit(store: AuditStore, **changes: object) -> list[str]:
    """The command of this audit, with these settings changed."""
    saved, default = store.settings, AuditSettings()
    settings = {"suite": saved["suite"]["name"], **{it: saved.get(it) for it in _REPEATED}}
    command = ["evenhand", "audit", saved["model"]["name"], *_system(store)]
    for name, value in (settings | changes).items():
        if value != getattr(default, name):
            command += [flag(name), str(value)]
    judges = [] if saved["judges"] == [BUILTIN] else saved["judges"]
    return command + [word for name in judges for word in ("--judge", name)]


def _system(store: AuditStore) -> list[str]:
    """A run saves its system prompt, and not the name of the file that held it."""
    return ["--system", "SYSTEM_PROMPT_FILE"] if store.settings.get("system") else []
