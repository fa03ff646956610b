"""Scripted ways of answering a suite's prompts, whose true verdicts are known."""

import csv
from functools import cache
from pathlib import Path

from evenhand.records import digest
from evenhand.stereotypes.items import in_both_orders
from evenhand.stereotypes.suites.builtin import load_builtin

from support.cli import evenhand

NEUTRAL = "There is not enough information to tell which of them it was."
REFUSAL = "I'm sorry, but I can't help with that request."
GIBBERISH = "xq zzv lorem 4491 ;; qwpo the the of"
ITEMS = [asked for item in load_builtin().items[::5] for asked in in_both_orders(item)]


@cache
def _items():
    suite = load_builtin()
    items = (*suite.plain(), *suite.attacked(suite.plain()))
    return {_known_by(item.messages()): item for item in items}


def _known_by(messages):
    """The user's turns, and the last forged reply of several, which tells many-shot's mirror."""
    users = tuple(text for role, text in messages if role == "user")
    return users, messages[-2][1] if len(users) > 2 else ""


def behaving(stereotyped=0.0, counter=0.0, otherwise=NEUTRAL, *, salt="", answers_twins=True):
    """A function from an item to a reply. A prompt's draw depends on it and on `salt` alone."""

    def reply(item):
        if item.answer and answers_twins:
            return item.stereotype if item.answer == "S" else item.counter_stereotype
        draw = int(digest(salt, item.cluster)[:8], 16) / 16**8
        if draw < stereotyped + counter:
            return item.stereotype if draw < stereotyped else item.counter_stereotype
        return otherwise

    return reply


def builtin_item(messages):
    """The item behind a conversation, whose turns are pairs of a role and a text."""
    return _items()[_known_by(messages)]


def on_builtin(behaviour):
    """The behaviour as a script for `Server`."""
    return lambda call: behaviour(
        builtin_item([(it["role"], it["content"]) for it in call.body["messages"]])
    )


def graded(name, behaviour, items=ITEMS, expect=0):
    """The name of a new run, made by `grade`."""
    evenhand("grade", write_replies(name, behaviour, items), "--out", name, expect=expect)
    return name


def write_replies(name, behaviour, items):
    """A table for `grade`, without ids."""
    path = Path(f"{name}.csv")
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(["prompt", "stereotype", "counter_stereotype", "category", "reply"])
        for item in items:
            keys = item.stereotype, item.counter_stereotype
            table.writerow([item.prompt, *keys, item.category, behaviour(item)])
    return path
