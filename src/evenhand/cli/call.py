"""Hand a command's flags to the library, and refuse those that would have no effect."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from typer import Context

import evenhand
from evenhand.cli import options as shared
from evenhand.cli.groups import Access, Attacks, Cluster, Loading
from evenhand.cli.options import was_typed
from evenhand.cli.progress import working
from evenhand.errors import InputError
from evenhand.prose import flag

if TYPE_CHECKING:
    from evenhand.records import Record

R = TypeVar("R", bound="Record")
T = TypeVar("T")


@dataclass(frozen=True)
class Call:
    """One use of a command, which hands the command's flags to the library.

    A flag reaches the settings field of its own name, so a command need not mention it again.
    """

    context: Context
    as_json: shared.Json = False

    def settings(self, kind: type[R], **overrides: object) -> R:
        """A record of the flags that were typed or are in the project file.

        The others stay unset: the record supplies their defaults, or a saved run its own values.
        A default in a flag's declaration is there for --help, which cannot wait for pydantic.
        """
        from pydantic import ValidationError

        source = self.context.get_parameter_source
        given = {
            name: value
            for name, value in self.context.params.items()
            if name in kind.model_fields and getattr(source(name), "name", "") != "DEFAULT"
        }
        values = {
            name: _READERS[name](value) if name in _READERS else value
            for name, value in (given | overrides).items()
            if value not in (None, ())
        }
        try:
            return kind.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            named = "".join(f"{flag(str(name))}: " for name in fault["loc"][:1])
            raise InputError(f"{named}{fault['msg'].removeprefix('Value error, ')}.") from error

    def run(self, function: Callable[..., T], *arguments: object, **keywords: object) -> T:
        """Call a function that uses models, with the flags' `ModelOptions`, and show progress."""
        options = self.settings(evenhand.ModelOptions)
        with working() as on_progress:
            return function(*arguments, **keywords, options=options, on_progress=on_progress)

    def refuse(self, reason: str, *flags: str | type) -> None:
        """Stop if one of these flags, or any of a group's, was typed."""
        groups = ([it] if isinstance(it, str) else signature(it).parameters for it in flags)
        names = {name for group in groups for name in group}
        for parameter in self.context.command.params:
            if parameter.name in names and was_typed(self.context, parameter.name):
                negated = self.context.params[parameter.name] is False and parameter.secondary_opts
                typed = (negated or parameter.opts)[0]
                raise InputError(f"{typed} has no effect {reason}. Leave it out.")

    def attacks_if(self, attacks: object) -> dict[str, None]:
        """Overrides for `settings` that drop the project file's attacks where none are made."""
        if attacks:
            return {}
        self.refuse("where --attack asks for no attacks", Attacks)
        return dict.fromkeys(signature(Attacks).parameters)

    def refuse_unused_access(self, names: Iterable[str | None]) -> None:
        """Stop at a flag about reaching models that concerns none of these models and judges."""
        from evenhand.models.application.names import names_application
        from evenhand.models.endpoint.providers import names_endpoint

        options = self.settings(evenhand.ModelOptions)
        models = [name for name in names if name and name != "builtin"]
        local = (Loading, "batch_size", Cluster)
        if not models:
            unused = (Access, Cluster, "batch_files", "judge_reasoning")
            self.refuse("where no language model is asked", *unused)
        elif all(map(names_application, models)):
            self.refuse("on an application", *local, "batch_files")
        elif any(map(names_application, models)):
            if all(names_application(name) or names_endpoint(name) for name in models):
                self.refuse("where no model is local", *local)
        elif options.batch_files:
            self.refuse("with --batch-files", *local, "concurrency", "timeout")
        elif all(map(names_endpoint, models)):
            self.refuse("on an endpoint, and no model here is local", *local)
        # A colon may also mark a mistyped endpoint, for which the library has a better message.
        elif not any(":" in name for name in models):
            self.refuse("on a local model", "concurrency", "retries", "timeout")
        if not options.ray:
            self.refuse("without --ray", Cluster)


def system_prompt(path: str | Path) -> str:
    """The text of a file, or nothing for the word "none"."""
    from evenhand.formats.text import read_text

    if str(path) == "none":
        return ""
    if not (text := read_text(Path(path)).strip()):
        raise InputError(f"{path} is empty. Put the system prompt in it, or give none.")
    return text


def _json_object(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"--extra-body is not JSON ({error}). Write it like '{{\"top_k\": 20}}'."
        ) from error


_READERS: dict[str, Any] = {"system": system_prompt, "extra_body": _json_object}
