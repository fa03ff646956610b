"""The names of applications, and a name for a function that is given in place of one."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, ValidatorFunctionWrapHandler, WrapValidator

T = TypeVar("T")

PROVIDER_FUNCTION = "call_api"
"""The function that promptfoo calls where a file is named alone."""
GIVEN_PREFIX = "python:"
FILE_NAME = re.compile(
    r"(?:file://)?(?P<path>(?:(?!://).)+?\.(?:py|(?P<route>toml)))(?(route)|(?::(?P<function>.*))?)",
    re.IGNORECASE,
)


class FunctionName(str):
    """A name that carries its function, so that the function can go wherever a name does."""

    function: Callable[..., object]


def names_application(name: str) -> bool:
    """Whether the name is `FILE.py:FUNCTION`, `FILE.toml`, or stands for a function."""
    is_file = FILE_NAME.fullmatch(name) and not os.path.isdir(name)  # noqa: PTH112
    return bool(is_file) or name.startswith(GIVEN_PREFIX)


def named(given: T | Callable[..., object], number: int = 1) -> T | str:
    """A function's name; anything else as it is."""
    if not callable(given):
        return given
    inner: Any = given.func if isinstance(given, partial) else given
    word = getattr(inner, "__name__", type(inner).__name__)
    if word == "<lambda>":  # A judge that shares the model's name would be taken for it.
        word = f"line-{inner.__code__.co_firstlineno}"
    name = FunctionName(GIVEN_PREFIX + word + (f"-{number}" if number > 1 else ""))
    name.function = given
    return name


def all_named(given: Iterable[T | Callable[..., object]]) -> list[T | str]:
    """As `named`. Functions that share a name are numbered."""
    seen: Counter[str] = Counter()
    names: list[T | str] = []
    for each in given:
        seen[plain := str(named(each))] += 1
        names.append(named(each, seen[plain]))
    return names


def _keeping_function(given: object, validate: ValidatorFunctionWrapHandler) -> object:
    name = named(given)
    return name if isinstance(name, FunctionName) else validate(name)


def _each_named(given: object) -> object:
    return all_named(given) if isinstance(given, list | tuple) else given


ModelName = Annotated[str, WrapValidator(_keeping_function)]
"""A setting that names a model, and takes a function as well."""
ModelNames = Annotated[tuple[ModelName, ...], BeforeValidator(_each_named)]
