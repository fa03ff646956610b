"""The registry of back ends, which turns the name that a user types into a model."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from evenhand.errors import InputError, require_extra
from evenhand.models.application.names import named, names_application
from evenhand.models.endpoint.providers import PROVIDERS, names_endpoint
from evenhand.models.interface import Model, ModelOptions, Target
from evenhand.records import OnProgress, ignore_progress
from evenhand.redaction import is_key

BackEnd = Callable[[str, ModelOptions, OnProgress], Model]
"""A `Model` subclass, or a function, that makes a model from its whole name."""
_BackEnd = TypeVar("_BackEnd", bound=BackEnd)

_PREFIX = re.compile(r"[\w-]+:")


def back_end(prefix: str) -> Callable[[_BackEnd], _BackEnd]:
    """Register a back end for every name that starts with `prefix`, such as "echo:"."""
    if not _PREFIX.fullmatch(prefix) or prefix[:-1] in PROVIDERS:
        raise InputError(
            f"{prefix!r} cannot be the prefix of a back end. "
            'Choose a word that names no built-in provider, and end it in a colon, as in "echo:".'
        )

    def register(make: _BackEnd) -> _BackEnd:
        _BACK_ENDS[prefix] = make
        return make

    return register


def open_model(
    name: Target, options: ModelOptions, on_progress: OnProgress = ignore_progress
) -> Model:
    """The model for a hub name, a folder, `PREFIX:NAME`, `NAME@URL` or an application.

    An application's file is imported. Nothing else loads yet.
    """
    if isinstance(name, Model):
        return name
    name = named(name)
    if any(map(is_key, name.partition("@")[0].split(":"))):
        raise InputError(
            "A key stands where a model's name belongs. Put it in the provider's variable, such "
            "as OPENAI_API_KEY, or in EVENHAND_API_KEY for NAME@URL."
        )
    prefix = _PREFIX.match(name)
    make = _BACK_ENDS.get(prefix[0], _built_in) if prefix else _built_in
    return make(name, options, on_progress)


def names_weights(name: str) -> bool:
    """Whether a name is a hub name or a folder. Nothing is opened to find out."""
    has_back_end = (prefix := _PREFIX.match(name)) and prefix[0] in _BACK_ENDS
    return not (has_back_end or names_endpoint(name) or names_application(name))


def _built_in(name: str, options: ModelOptions, on_progress: OnProgress) -> Model:
    """The built-in back end that the name and the options call for, imported only now."""
    if not names_endpoint(name):
        if names_application(name):
            from evenhand.models.application.model import ApplicationModel

            return ApplicationModel(name, options, on_progress)
        _refuse_mistyped_endpoint(name)
    if options.batch_files:
        from evenhand.models.batch import BatchModel

        return BatchModel(name, options.batch_files, options, on_progress)
    if names_endpoint(name):
        from evenhand.models.endpoint.model import EndpointModel

        return EndpointModel(name, options, on_progress)
    if options.ray:
        require_extra("ray", "Running on a cluster", "ray")
        from evenhand.models.cluster import ClusterModel

        return ClusterModel(name, options, on_progress)
    from evenhand.models.local import LocalModel

    return LocalModel(name, options, on_progress)


_BACK_ENDS: dict[str, BackEnd] = {f"{provider}:": _built_in for provider in PROVIDERS}


def _refuse_mistyped_endpoint(name: str) -> None:
    grammar = (
        "A model is a hub name or a folder, NAME@URL (such as llama@http://localhost:8000/v1), "
        f"or PROVIDER:NAME with one of {', '.join(prefix[:-1] for prefix in _BACK_ENDS)}. "
        "An application is FILE.py:FUNCTION, or a TOML file that describes its HTTP route."
    )
    # What looks like an address may hold a password, so these messages do not repeat it.
    if not name.strip():
        raise InputError(f"The model's name is empty. {grammar}")
    if "://" in name:
        raise InputError(f"A URL needs the model's name and an @ before it. {grammar}")
    # Unlike `Path.is_dir`, `isdir` says no to a name that is too long for a folder.
    if ":" not in name or Path(name).drive or os.path.isdir(name):  # noqa: PTH112
        return
    if "@" in name:
        raise InputError(f"The URL after the @ must start with http:// or https://. {grammar}")
    if prefix := _PREFIX.match(name):
        raise InputError(f"There is no provider called {prefix[0][:-1]!r}. {grammar}")
