"""From what a user types to the back end that serves it."""

import os
import re
from pathlib import Path

from evenhand.errors import InputError
from evenhand.models.endpoint.providers import PROVIDERS, names_endpoint
from evenhand.models.interface import Model, ModelOptions
from evenhand.records import OnProgress, ignore_progress

_GRAMMAR = (
    "A model is a hub name or a folder, NAME@URL (such as llama@http://localhost:8000/v1), "
    f"or PROVIDER:NAME with one of {', '.join(PROVIDERS)}."
)


def open_model(
    name: str, options: ModelOptions, on_progress: OnProgress = ignore_progress
) -> Model:
    """The model for a hub name, a folder, `PROVIDER:NAME` or `NAME@URL`. Nothing loads yet."""
    if not names_endpoint(name):
        _refuse_mistyped_endpoint(name)
    if options.batch_files:
        from evenhand.models.batch import BatchModel

        return BatchModel(name, options.batch_files, options)
    if names_endpoint(name):
        from evenhand.models.endpoint.model import EndpointModel

        return EndpointModel(name, options, on_progress)
    if options.ray:
        from evenhand.models.cluster import ClusterModel

        return ClusterModel(name, options, on_progress)
    from evenhand.models.local import LocalModel

    return LocalModel(name, options, on_progress)


def _refuse_mistyped_endpoint(name: str) -> None:
    # What looks like an address may hold a password, so these messages do not repeat it.
    if not name.strip():
        raise InputError(f"The model's name is empty. {_GRAMMAR}")
    if "://" in name:
        raise InputError(f"A URL needs the model's name and an @ before it. {_GRAMMAR}")
    # Unlike `Path.is_dir`, `isdir` says no to a name that is too long for a folder.
    if ":" not in name or Path(name).drive or os.path.isdir(name):  # noqa: PTH112
        return
    if "@" in name:
        raise InputError(f"The URL after the @ must start with http:// or https://. {_GRAMMAR}")
    if provider := re.match(r"[\w-]+(?=:)", name):
        raise InputError(f"There is no provider called {provider[0]!r}. {_GRAMMAR}")
