from pathlib import Path

import pytest

from evenhand.disk import new_folder, write_atomically
from evenhand.errors import InputError


def fill(path, *, then=lambda: None):
    with new_folder(path) as draft:
        (draft / "weights").write_text("all")
        then()


def test_a_folder_appears_whole_or_not_at_all():
    def stop():
        assert not Path("model").exists()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fill(Path("model"), then=stop)
    assert not list(Path().iterdir())
    fill(Path("model"))
    assert sorted(map(str, Path().rglob("*"))) == ["model", "model/weights"]


def test_a_folder_that_holds_something_is_kept():
    write_atomically(Path("model/notes"), "mine")
    with pytest.raises(InputError, match="Cannot write model"):
        fill(Path("model"))
    assert sorted(map(str, Path().rglob("*"))) == ["model", "model/notes"]
