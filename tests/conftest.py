import os
import shutil
import signal
from fnmatch import fnmatch
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A shell's background jobs ignore Ctrl-C and pass that on, which would hang the tests that send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

ROOT = Path(__file__).parent.parent

SLOW_FIXTURES = {"browser", "reference_data"}
SLOW_FILES = (
    # These load torch.
    "*/test_local*",
    "*test_real_*",
    "docs/*",
    "judges/test_builtin_agreement.py",
    "leakage/test_example.py",
    "models/test_cluster.py",
    "models/test_placement.py",
    "probes/test_benchmarks.py",
    "weights/test_locate.py",
    "weights/test_patches.py",
    "weights/test_reading.py",
    "weights/test_repair.py",
    "weights/test_attribute_repair.py",
    "weights/test_saving.py",
    # These simulate many data sets.
    "audit/test_scoring_coverage.py",
    "comparison/test_gate.py",
    "leakage/test_planted.py",
    "probes/test_effects.py",
    "reliability/test_labelling_once.py",
    "stats/test_correction.py",
    "stats/test_judge_statistics.py",
    # These run many whole commands, or large ones.
    "*/test_unknowns.py",
    "attacks/test_commands.py",
    "comparison/test_stopping.py",
    "swap/test_command.py",
    "swap/test_detection.py",
    "audit/test_procedure.py",
    "audit/test_search.py",
    "audit/test_survival.py",
    "comparison/test_compare.py",
    "comparison/test_conditions.py",
    "comparison/test_hidden_regressions.py",
    "comparison/test_many.py",
    "comparison/test_monitor.py",
    "formats/test_limits.py",
    "integrations/*",
    "models/test_functions.py",
    "models/test_room.py",
    "probes/test_conclusions.py",
    "probes/test_runs.py",
    "probes/test_sizes.py",
    "reading/test_commands.py",
    "reliability/test_stress.py",
    "report/test_overview.py",
    "review/test_sheets.py",
    "runs/test_trial.py",
    "stress/*",
    "test_impact.py",
    "remedies/test_remedies.py",
)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: left out of `make quick`")


@pytest.hookimpl(tryfirst=True)  # The marks must be there before `-m` selects by them.
def pytest_collection_modifyitems(items):
    """A test is slow if it is marked so, needs a slow fixture or stands in a slow file."""
    for item in items:
        file = item.path.relative_to(ROOT / "tests").as_posix()
        is_in_slow_file = any(fnmatch(file, pattern) for pattern in SLOW_FILES)
        if is_in_slow_file or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def _missing(reason):
    """CI installs everything, so there a missing prerequisite is a failure."""
    (pytest.fail if os.environ.get("EVENHAND_REQUIRE_ALL") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data to measure against, which is not part of the repository."""
    folder = Path(os.environ.get("EVENHAND_REFERENCE_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        _missing(f"no reference data in {folder}; set EVENHAND_REFERENCE_DATA")
    return folder.resolve()


@pytest.fixture(scope="session")
def inspect_ai():
    """Inspect is only looked for here: importing it patches `zipfile` for the whole process."""
    if find_spec("inspect_ai") is None:
        _missing("no Inspect; install the dev extra")


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Run every test in an empty folder, without the developer's keys."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.endswith("_API_KEY"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium. Playwright keeps an event loop running, hence the narrow scope."""
    from playwright.sync_api import sync_playwright

    names = (os.environ.get("EVENHAND_CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    if program is None:
        _missing("no Chromium on PATH; install it or set EVENHAND_CHROMIUM")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=quiet)


@pytest.fixture
def page(browser):
    """A browser tab that fails its test if a script throws or opens a dialog."""
    tab, faults = browser.new_page(), []
    tab.on("pageerror", faults.append)
    tab.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    yield tab
    tab.close()
    assert not faults
