"""The wrapper's call to a Python function."""

import asyncio
import json
import sys
from collections.abc import Coroutine, Iterator
from functools import cache, reduce
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from pathlib import Path
from typing import Any

from evenhand.remedies.wrapper.inputs import application_inputs


@cache
def _function(file: str, name: str) -> Any:
    path = Path(file)
    root = next(it for it in path.parents if not (it / "__init__.py").is_file())
    sys.path[:0] = [str(path.parent), str(root)]
    loader = SourceFileLoader(".".join(path.relative_to(root).with_suffix("").parts), file)
    spec: Any = spec_from_loader(loader.name, loader)
    module = module_from_spec(spec)
    sys.modules.setdefault(loader.name, module)
    loader.exec_module(module)
    return reduce(getattr, name.split("."), module)


def ask_function(
    messages: Any, tools: Any, *, file: str, name: str, parameters: Any, extra: Any
) -> str:
    """One call. `parameters` says which part of the conversation each parameter gets."""
    given = application_inputs(messages, tools, parameters.values())
    first, *others = parameters
    keywords = {it: given[parameters[it]] for it in others}
    result = _function(file, name)(given[parameters[first]], *extra, **keywords)
    if isinstance(result, Coroutine):
        result = asyncio.run(result)
    if isinstance(result, Iterator):
        result = "".join(result)
    if isinstance(result, dict) and "output" in result and (extra or len(result) == 1):
        result = result["output"]
    return result if isinstance(result, str) else json.dumps(result, ensure_ascii=False)
