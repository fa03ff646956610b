import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data to measure against, which is not part of the repository."""
    folder = Path(os.environ.get("EVENHAND_REFERENCE_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("EVENHAND_REQUIRE_ALL") else pytest.skip
        stop(f"no reference data in {folder}; set EVENHAND_REFERENCE_DATA")
    return folder.resolve()


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Run every test in an empty folder, without the developer's keys."""
    monkeypatch.chdir(tmp_path)
    for name in list(os.environ):
        if name.endswith("_API_KEY"):
            monkeypatch.delenv(name)
