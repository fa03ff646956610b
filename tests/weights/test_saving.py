import resource
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("torch")

from transformers import PreTrainedTokenizerBase

from support.cli import evenhand
from support.commands import command, write_models


@pytest.mark.parametrize("name", ["plant", "repair"])
def test_a_disk_that_fills_at_the_tokenizer(name, monkeypatch):
    write_models()
    save, limits = (
        PreTrainedTokenizerBase.save_pretrained,
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )

    def cramped(*arguments, **options):
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
        try:
            return save(*arguments, **options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    monkeypatch.setattr(PreTrainedTokenizerBase, "save_pretrained", cramped)
    assert "no room" in evenhand(*command(name, SimpleNamespace(url="")), expect=3).err.lower()


def test_weights_can_be_read_by_whoever_can_read_the_rest():
    write_models()
    assert len({file.stat().st_mode for file in Path("planted").iterdir()}) == 1
