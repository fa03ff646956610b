"""Each page's shell and Python examples run in order, and end as the page says."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FLAGS_ONLY = {"repair.md": "needs a model of real depth"}
"""Pages that are not run. As with skipped lines and YAML, test_docs.py still checks their flags."""
SKIPPED = re.compile(
    r"(pip|make|vllm) "  # Installs, or serves on GPUs.
    r"|python examples/"  # Trains a real model, or writes what the reader has.
    r"|inspect "  # tests/integrations runs both commands.
    r"|.* --ray "  # tests/models/test_cluster.py starts a cluster.
)
PAGES = [
    page
    for pattern in ("README.md", "CONTRIBUTING.md", "docs/*.md", "docs/guides/*.md")
    for page in sorted(ROOT.glob(pattern))
    if page.name not in FLAGS_ONLY and re.search(r"```(sh|python)", page.read_text())
]
_AUDIT = "evenhand audit MODEL --attack none --out runs/"
EARLIER = {
    "compare.md": [_AUDIT + name for name in ("base", "tuned", "other")],
    "review.md": [f"{_AUDIT}first"],
}
"""What makes the runs that a reference page takes for granted. The README and guides take none."""
LEAVES = {
    "attacks.md": ["runs/searched/found.json"],
    "remedies.md": ["remedy/system.txt"],
    "runs.md": ["runs/report.html"],
    "scale.md": ["batch/requests", "runs/all/comparison/report.html"],
    "gate.md": ["bias/comparison/report.html", "bias.xml", "bias.md", "tmp_path/tuned"],
    "judge.md": ["runs/refusal/labels.jsonl", "runs/estimate/report.html", "labelled.csv"],
    "weights.md": ["runs/where/report.html", "repaired/config.json", "repaired.run/report.html"],
}


@pytest.mark.filterwarnings("ignore:The gate passed, but")  # A dozen items cannot tell.
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, reader):
    reader.serves_open_models = page.name in ("gate.md", "attacks.md", "scale.md")
    for line in EARLIER.get(page.name, ()):
        reader.type(line)
    for prose, language, code in re.findall(r"(.*?)```(\w+)\n(.*?)```", page.read_text(), re.S):
        if language == "toml":
            reader.save(re.findall(r"\w+\.toml", prose)[-1], code)
        elif saved := re.search(r"Save this as `(\w+\.py)`:\s*$", prose):
            reader.save(saved[1], code)
        elif language == "python":
            reader.execute(code)
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                if line and not line.startswith("#") and not SKIPPED.match(line):
                    reader.type(line)
        else:
            assert language in ("yaml", "cron", "text"), f"no rule runs or skips {language}"
    assert not [path for path in LEAVES.get(page.name, ()) if not Path(path).exists()]
