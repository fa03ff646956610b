"""Import an application's file once, with the modules beside it, and tell when they are edited."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, field
from importlib import import_module, invalidate_caches
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from pkgutil import iter_modules
from types import ModuleType

from evenhand.models.application.threads import Threads
from evenhand.records import digest

_INSTALLED = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())


@dataclass
class Program:
    """A file's module, and what it needs in order to run."""

    path: Path
    sources: dict[Path, bytes]
    threads: Threads = field(default_factory=Threads)
    module: ModuleType = field(init=False)

    def modules(self) -> list[ModuleType]:
        """Its own module, and those of its other files that are imported by now."""
        files = {*map(str, self.sources)}
        return [self.module, *(it for it in [*sys.modules.values()] if _file_of(it) in files)]

    def activate(self) -> None:
        """Have imports find this program's files, and not another application's of those names.

        Otherwise two versions of an application would share one `prompts.py`, and seem alike.
        """
        folders = [str(it) for it in _folders(self.path)]
        names = {it.name for it in iter_modules(folders)}
        names |= {it.name for folder in _folders(self.path) for it in folder.glob("*/")}
        for other in _SET_ASIDE.keys() - folders:
            for name, module in [*sys.modules.items()]:
                top = name.partition(".")[0]
                if top in names and _lies_in(module, Path(other, top)):
                    _SET_ASIDE[other][name] = sys.modules.pop(name)
        for folder in folders:
            sys.modules.update(_SET_ASIDE.get(folder, {}))
            _SET_ASIDE[folder] = {}
        # This comes last, since it moves any package that has no __init__.py.
        sys.path[:] = [*folders, *(it for it in sys.path if it not in folders)]

    def _execute(self) -> ModuleType:
        *packages, _ = parts = self.path.relative_to(_folders(self.path)[-1]).with_suffix("").parts
        name = ".".join(parts)
        if packages:
            return import_module(name)
        if name in sys.modules and _file_of(sys.modules[name]) != str(self.path):
            name = f"{name}_{digest(str(self.path))}"
        spec = spec_from_file_location(name, self.path)
        assert spec
        module = sys.modules[name] = module_from_spec(spec)
        # Cached bytecode would miss an edit that keeps the file's size, within the same second.
        exec(compile(self.sources[self.path], self.path, "exec", dont_inherit=True), vars(module))
        return module


_PROGRAMS: dict[Path, Program] = {}
_SET_ASIDE: dict[str, dict[str, ModuleType]] = {}
"""By an application's folder, its modules whose names another application is using."""


def load(path: Path) -> Program:
    """The program in this file, imported again only after an edit. Raises what the file raises."""
    path = path.resolve()
    program, earlier = Program(path, sources_of(path)), _PROGRAMS.get(path)
    if earlier and earlier.sources == program.sources:
        return earlier
    program.activate()
    for module in earlier.modules() if earlier else ():
        sys.modules.pop(module.__name__, None)
    invalidate_caches()
    arguments, sys.argv = sys.argv, [str(path)]
    try:
        with redirect_stdout(sys.stderr):
            program.module = program.threads.submit(program._execute).result()
    finally:
        sys.argv = arguments
    _PROGRAMS[path] = program
    return program


def sources_of(path: Path) -> dict[Path, bytes]:
    """The file's content, and that of each module or package beside it that it may import."""
    # Beside an installed file lies every other installed package.
    if any(path.is_relative_to(Path(it).resolve()) for it in _INSTALLED):
        return {path: path.read_bytes()}
    sources: dict[Path, bytes] = {}
    folders, waiting, names = _folders(path), [path], set[str]()
    while waiting:
        if (file := waiting.pop()) not in sources:
            sources[file] = file.read_bytes()
            new = sorted({*_imported_names(sources[file], folders[0], folders[-1])} - names)
            names.update(new)
            for place in (folder / name for folder in folders for name in new):
                files = [place.with_suffix(".py"), *sorted(place.rglob("*.py"))]
                waiting += filter(Path.is_file, files)
    return sources


def _imported_names(source: bytes, folder: Path, root: Path) -> Iterator[str]:
    """The top-level packages that a source names. A relative import names the file's own."""
    with suppress(SyntaxError, ValueError):  # The import itself reports these.
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level:
                yield from folder.relative_to(root).parts[:1]
            elif isinstance(node, ast.ImportFrom) and node.module:
                yield node.module.partition(".")[0]


def _folders(path: Path) -> list[Path]:
    """The file's folder and, if that is in a package, the folder that holds the package."""
    root = next((it for it in path.parents if not (it / "__init__.py").is_file()), path.parent)
    return list(dict.fromkeys([path.parent, root]))


def _file_of(module: object) -> str | None:
    # `getattr` would make a lazy module import all that it has.
    file = getattr(module, "__dict__", {}).get("__file__")
    return file if isinstance(file, str) else None


def _lies_in(module: ModuleType, place: Path) -> bool:
    """Whether a module is the file `place.py`, or belongs to the package `place`."""
    file = Path(_file_of(module) or next(iter(getattr(module, "__path__", ())), ""))
    return file == place.with_suffix(".py") or file.is_relative_to(place)
