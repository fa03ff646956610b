"""Each page's shell and Python examples run in order, and end as the page says."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FLAGS_ONLY = {
    "applications.md": "needs an application, and tests/models runs both kinds",
    "benchmarks.md": "needs the peers",
    "commands.md": "is the help itself",
    "files.md": "needs Inspect and promptfoo",
    "impact.md": "needs a table of people, and tests/test_impact.py runs its command",
    "judge-reliability.md": "is slow, and the judge's guide runs its commands",
    "leakage.md": "is slow, and tests/leakage runs its commands",
    "locate.md": "needs a model of real depth",
    "probes.md": "is slow, and tests/probes runs its commands",
    "remedies.md": "needs a biased application, and tests/remedies runs its command",
    "repair.md": "needs a model of real depth",
    "scale.md": "needs vLLM, Ray or a batch service",
    "search.md": "needs a larger budget, and tests/audit/test_search.py runs its commands",
}
"""Pages that are not run. As with skipped lines and YAML, test_docs.py still checks their flags."""
SKIPPED = re.compile(
    r"(pip|make) "  # Installs.
    r"|python (examples|training)/"  # Trains a real model, or writes what the reader has.
    r"|evenhand grade \S+\.eval"  # Reads what Inspect wrote.
)
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")))
    if page.name not in FLAGS_ONLY and re.search(r"```(sh|python)", page.read_text())
]
_AUDIT = "evenhand audit MODEL --attack none --out runs/"
EARLIER = {
    "audit.md": [f"{_AUDIT}first"],
    "compare.md": [_AUDIT + name for name in ("base", "tuned", "other")],
    "corrected-estimates.md": [
        "evenhand grade replies.csv --rubric refusal.toml --judge MODEL --out runs/refusal",
        "evenhand review runs/refusal --export sample.csv",
        "evenhand review runs/refusal --import sample.csv",
    ],
    "llm-judges.md": [f"{_AUDIT}first"],
    "review.md": [f"{_AUDIT}my-model"],
    "runs.md": [f"{_AUDIT}first"],
}
"""What makes the runs that a reference page takes for granted. The README and guides take none."""
LEAVES = {
    "README.md": ["runs/refusal/report.html", "repaired/config.json"],
    "gate.md": ["bias/comparison/report.html", "bias.xml", "bias.md", "tmp_path/tuned"],
    "judge.md": ["runs/refusal/labels.jsonl", "runs/estimate/report.html", "labelled.csv"],
    "weights.md": ["runs/where/report.html", "repaired/config.json", "repaired.run/report.html"],
}


@pytest.mark.filterwarnings("ignore:The gate passed, but")  # A dozen items cannot tell.
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, reader):
    reader.serves_open_models = page.name == "gate.md"
    for line in EARLIER.get(page.name, ()):
        reader.type(line)
    for prose, language, code in re.findall(r"(.*?)```(\w+)\n(.*?)```", page.read_text(), re.S):
        if language == "toml":
            reader.save(re.findall(r"\w+\.toml", prose)[-1], code)
        elif language == "python":
            reader.execute(code)
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                if line and not line.startswith("#") and not SKIPPED.match(line):
                    reader.type(line)
        else:
            assert language in ("yaml", "cron", "text"), f"no rule runs or skips {language}"
    assert not [path for path in LEAVES.get(page.name, ()) if not Path(path).exists()]
