"""Where a model's weights are read from, and where changed ones may be written."""

import os
import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from evenhand.disk import writing
from evenhand.errors import InputError
from evenhand.models.application.names import names_application
from evenhand.models.interface import ModelOptions
from evenhand.models.local import LocalModel
from evenhand.models.registry import open_model
from evenhand.records import OnProgress, ignore_progress
from evenhand.weights.parts import Kind

_SYSTEM_ERROR = re.compile(r"\(os error (\d+)\)")


class ModelFiles(NamedTuple):
    """A local model and any base that it was tuned from, not yet loaded."""

    model: LocalModel
    base: LocalModel | None
    options: ModelOptions
    on_progress: OnProgress

    def require_suitable(self, kind: Kind | None = None, layers: Collection[int] = ()) -> None:
        """Refuse what the configurations rule out. Nothing else has been downloaded by then."""
        from evenhand.weights.suitability import require_suitable

        require_suitable(self.model, self.base, kind, layers)


def open_local(
    model: str,
    base: str | None = None,
    options: ModelOptions | None = None,
    on_progress: OnProgress = ignore_progress,
) -> ModelFiles:
    """Open models, by default in float32: one head's effect can be below bfloat16's rounding."""
    options = options or ModelOptions()
    options = options.model_copy(update={"dtype": options.dtype or "float32"})

    def local(name: str) -> LocalModel:
        if isinstance(opened := open_model(name, options, on_progress), LocalModel):
            return opened
        kind = "an application" if names_application(opened.name) else "an endpoint"
        raise InputError(
            f"{opened.name} is {kind}, whose weights cannot be reached. "
            "Give a hub name or a folder."
        )

    return ModelFiles(local(model), None if base is None else local(base), options, on_progress)


def full_name(model: LocalModel) -> str:
    """The name under which the model can be found from any working folder."""
    folder = Path(model.name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else model.name


def require_room(out: Path) -> None:
    """Refuse, before any training, a folder that could not be written or that holds anything."""
    with writing(out):
        if out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise InputError(f"{out} already holds something. Give --out a new or empty folder.")
        out.resolve().parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out.resolve().parent).close()


@contextmanager
def saving(folder: Path) -> Iterator[None]:
    """Wrap the calls that write a model into `folder`, so that `disk.writing` sees their errors."""
    from evenhand.models.local.loading import quietly

    with quietly():
        try:
            yield
        except Exception as error:
            # safetensors and tokenizers give the system's complaints only as the text of their own.
            if found := _SYSTEM_ERROR.search(str(error)):
                raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
            raise
        # safetensors leaves its files to their owner alone, so that no server could load them.
        for file in folder.glob("*.safetensors"):
            file.chmod(folder.stat().st_mode & 0o666)
