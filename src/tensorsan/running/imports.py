"""Keep tensorsan's imports and the program's apart.

A project may have a `token.py` or a `typing.py` of its own, and a test may mock `open`. So tensorsan's
modules get their own copy of the builtins, whose `__import__` looks past the program's folders.
"""

from __future__ import annotations

import builtins
import os
import sys
from _thread import RLock
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

_LIBRARY = os.path.dirname(os.__file__)
_OWN = ("tensorsan", "filelock", "platformdirs")
_CALLED_BY_THE_PROGRAM = ("arrays", "library")


class OwnImports:
    def __init__(self, loaded_by_python: set[str]) -> None:
        self._loaded_by_python = loaded_by_python
        self._path = list(sys.path)  # Python has not yet put the script's folder in front.
        self._latest: tuple[list[str], set[str]] = (self._path, set())  # a path, and the names it shadows
        self._import = builtins.__import__
        self._builtins = {**vars(builtins), "__import__": self._own_import}
        self._hidden: dict[str, ModuleType] = {}
        self._shadows: dict[str, set[str]] = {}
        self._lock = RLock()

    def serve(self, folder: str) -> None:
        """Modules that are imported from this folder of tensorsan's from now on get the private builtins."""
        imports = self

        class Loader(SourceFileLoader):
            def create_module(self, spec: ModuleSpec) -> ModuleType | None:
                if spec.name.split(".")[1] in _CALLED_BY_THE_PROGRAM:
                    return None
                for inner in spec.submodule_search_locations or ():
                    imports.serve(inner)
                module = type(sys)(spec.name)
                vars(module)["__builtins__"] = imports._builtins
                return module

        sys.path_importer_cache[folder] = FileFinder(folder, (Loader, [".py"]))

    def make_way_for(self, folder: str) -> None:
        """Unload what tensorsan has loaded so far, where the program has a module of that name."""
        if shadowed := self._shadows_in(folder) - self._loaded_by_python:
            self._hidden.update(_take_out(shadowed))

    def _own_import(self, name: str, *arguments: Any, **keywords: Any) -> ModuleType:
        if sys.path != self._latest[0]:
            folders = sys.path[: sys.path.index(_LIBRARY)] if _LIBRARY in sys.path else []
            added = [folder for folder in folders if folder not in self._path]
            self._latest = list(sys.path), {name for folder in added for name in self._shadows_in(folder)}
        package = name.partition(".")[0]
        if not self._latest[1] or (package not in sys.stdlib_module_names and package not in _OWN):
            return self._import(name, *arguments, **keywords)
        # The usual statement in a function finds its module loaded, and must not disturb other threads.
        loaded, wanted = sys.modules.get(name), arguments[2] if len(arguments) > 2 else None
        if loaded and package not in self._latest[1] and all(hasattr(loaded, one) for one in wanted or ()):
            return self._import(name, *arguments, **keywords)
        with self._lock:
            shadowed = {name for name in self._latest[1] if not _is_standard(sys.modules.get(name))}
            theirs, path = _take_out(shadowed), sys.path
            sys.modules.update(_take_out(shadowed, self._hidden))
            sys.path = [folder for folder in path if not self._shadows.get(folder)]
            try:
                return self._import(name, *arguments, **keywords)
            finally:
                sys.path = path
                self._hidden.update(_take_out(shadowed))
                sys.modules.update(theirs)

    def _shadows_in(self, folder: str) -> set[str]:
        if folder not in self._shadows:
            # Asking for each name would be slower, unless the folder holds a whole data set.
            try:
                with os.scandir(folder or os.curdir) as entries:
                    names = {entry.name for entry, _ in zip(entries, range(2000), strict=False)}
            except (OSError, ValueError, TypeError):
                names = set()
            self._shadows[folder] = {
                name
                for name in sys.stdlib_module_names
                if len(names) == 2000 or name in names or name + ".py" in names
                if any(os.path.isfile(os.path.join(folder, name + end)) for end in (".py", "/__init__.py"))
            }
        return self._shadows[folder]


def _is_standard(module: ModuleType | None) -> bool:
    return module is not None and (getattr(module, "__file__", None) or _LIBRARY).startswith(_LIBRARY)


def _take_out(packages: set[str], table: dict[str, ModuleType] = sys.modules) -> dict[str, ModuleType]:
    return {name: table.pop(name) for name in list(table) if name.partition(".")[0] in packages}
