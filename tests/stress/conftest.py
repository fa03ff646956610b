import pytest

from support.cli import evenhand
from support.commands import command, play, write_inputs
from support.server import Server


@pytest.fixture(scope="package")
def _inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    with Server(play) as server, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_inputs(server)
        patch.undo()
        yield folder, server


@pytest.fixture
def server(_inputs, _isolated, tmp_path):
    """The server of `support.commands`, with their inputs linked into the test's folder."""
    folder, server = _inputs
    for entry in folder.iterdir():
        (tmp_path / entry.name).symlink_to(entry)
    server.script = play
    return server


@pytest.fixture
def unbroken(server, name):
    """What the command of this name prints when nothing goes wrong. Its run is in `unbroken`."""
    return evenhand(*command(name, server, "unbroken"))
