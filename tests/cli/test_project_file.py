from pathlib import Path

import pytest

from support.audits import write_suite
from support.cli import evenhand


def requests(*flags):
    return evenhand("audit", "m", "--dry-run", "--json", *flags).json["requests"]


def test_flags_override_a_commands_table_which_overrides_the_top():
    Path("evenhand.toml").write_text('budget = 40\njudge = "openai:j"\n')
    assert requests() == 80
    assert requests("--judge", "builtin") == 40
    Path("evenhand.toml").write_text("budget = 40\n[audit]\nbudget = 60\nmax_tokens = 8\n")
    assert requests() == 60
    assert requests("--budget", 20) == 20


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("[audit]\nbudgt = 4", "'audit.budgt' is not an option. Did you mean 'budget'?"),
        ("[audti]\nbudget = 4", "Did you mean 'audit'?"),
        ("[export]\nbudget = 4", "'export.budget' is not an option"),
        ("budget = [1, 2]", "takes one value"),
        ("budget = 2.5", "--budget"),
        ("budget = true", "--budget"),
        ('attack = "some"', "--attack"),
        ("max-tokens = 1\nmax_tokens = 2", "set twice"),
        ("budget: 4", "line 1 is not valid TOML"),
    ],
)
def test_mistakes_are_named(content, message):
    Path("evenhand.toml").write_text(content)
    assert message in evenhand("audit", "m", "--dry-run", expect=2).err


def test_the_top_table_does_not_reach_an_option_of_another_meaning():
    def rows(content):
        Path("evenhand.toml").write_text(content)
        arguments = "--suite", write_suite(per_category=1), "--out", "prompts.csv", "--json"
        return evenhand("suite", "export", *arguments).json["rows"]

    assert rows('attack = "all"') == 4
    assert rows('attack = "none"\n[suite.export]\nattack = true') > 4
