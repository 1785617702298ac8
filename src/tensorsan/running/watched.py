"""The start and the end of a watched process. Python itself parses its command line and runs it."""

from __future__ import annotations

import atexit
import os
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, TracebackType
from typing import Any

from tensorsan.origins.tracker import describe_failure
from tensorsan.running.environment import Orders
from tensorsan.sanitizer import Sanitizer

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__))) + os.sep
_PUBLIC = (_PACKAGE + "library", _PACKAGE + "arrays")  # The program may call these itself.

current: Sanitizer | None = None  # for front ends that find themselves in a watched process


def start() -> None:
    global current
    try:
        orders = Orders.received()
        if not os.path.isdir(orders.journal) or _is_tensorsan_itself():
            return
        sanitizer = current = Sanitizer(
            orders.journal,
            root=orders.root,
            repairs=orders.repairs,
            include=orders.include,
            simulate=orders.simulate,
            gpus=orders.gpus,
        )
        sanitizer.install()
        sanitizer.after_import.add(
            "multiprocessing.spawn", "origins in spawned processes", _follow_spawned_main
        )
        atexit.register(_explain_last_error, sanitizer, os.getpid())
        _MainScript(sanitizer).claim()
    except Exception as error:
        os.write(2, f"tensorsan: this process is not watched: {describe_failure(error)}\n".encode())


def _is_tensorsan_itself() -> bool:
    words = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    return bool(words) and os.path.basename(words[-1]) == "tensorsan"


def _explain_last_error(sanitizer: Sanitizer, process: int) -> None:
    error = getattr(sys, "last_value", None)
    # pytest and debuggers set this too, but then Python's own exit has not printed it.
    if (
        error is not None
        and os.getpid() == process
        and "_pytest" not in sys.modules
        and not hasattr(sys, "ps1")
    ):
        sanitizer.inspector.escaped(error)


def _follow_spawned_main(spawn: Any) -> None:
    """A spawned process runs its parent's script again, and reads it without a loader."""
    assert current is not None
    tracker, read = current.tracker, spawn.runpy._get_code_from_file

    def get_code_from_file(*arguments: Any) -> Any:
        found = read(*arguments)
        code = found[0] if type(found) is tuple else found
        if code.co_filename.endswith(".pyc") or not current or not current.user_code.holds(code.co_filename):
            return found
        with open(code.co_filename, "rb") as file:
            code = tracker.instrument(code, file.read(), code.co_filename)
        return (code, *found[1:]) if type(found) is tuple else code

    current.patches.set(spawn.runpy, "_get_code_from_file", get_code_from_file)


class _MainScript:
    """Runs the script that Python was given, with probes.

    Python compiles a script without a loader, but first asks `sys.path_hooks` whether the script's path
    is a place to import from, as a zip file is. Saying yes is the one way to get there before it.
    """

    def __init__(self, sanitizer: Sanitizer) -> None:
        self._sanitizer = sanitizer
        self._path = ""
        self._data = b""
        self._code: CodeType | None = None

    def claim(self) -> None:
        script = sys.argv[0]
        if script not in ("", "-", "-c", "-m") and os.path.isfile(script) and not script.endswith(".pyc"):
            self._path = os.path.join(os.getcwd(), script)  # Python does not normalise it either.
            if not self._is_launcher():
                sys.path_hooks.insert(0, self._hook)

    def _is_launcher(self) -> bool:
        """An installed command, such as `pytest` or `torchrun`, is no code of the user's."""
        return not self._path.endswith(".py") and not self._sanitizer.user_code.holds(self._path)

    def _hook(self, path: str) -> _MainScript:
        if os.path.abspath(path) != os.path.abspath(self._path):
            raise ImportError
        sys.path_hooks.remove(self._hook)
        self._path = path
        try:
            with open(path, "rb") as file:
                self._data = file.read()
            self._code = compile(self._data, path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError, OSError, RecursionError, MemoryError):
            raise ImportError from None  # Python reads it for itself, and says what is wrong in its own words.
        return self

    def find_spec(self, name: str, target: object = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader) if name == "__main__" else None

    def get_code(self, name: str) -> CodeType:
        _waiting.append(self)
        return compile('__import__("tensorsan.running.watched", fromlist=["_"])._enter()', __file__, "exec")

    def run(self) -> None:
        assert self._code is not None
        path = self._path
        sys.path_importer_cache.pop(path, None)
        if getattr(sys.flags, "safe_path", False):
            del sys.path[0]
        else:
            sys.path[0] = os.path.dirname(os.path.realpath(path))
        namespace = vars(sys.modules["__main__"])
        namespace.update(
            __file__=path, __package__=None, __spec__=None, __loader__=SourceFileLoader("__main__", path)
        )
        code = self._sanitizer.tracker.instrument(self._code, self._data, path)
        try:
            exec(code, namespace)
        except SystemExit as error:
            if error.code and error.__context__ is not None:
                self._sanitizer.inspector.escaped(error)
            raise
        except BaseException:
            _show_without_own_frames()
            raise


_waiting: list[_MainScript] = []


def _enter() -> None:
    _waiting.pop().run()


def _show_without_own_frames() -> None:
    """Python is about to hand the error to `sys.excepthook`, with our frames and runpy's above the script's."""
    show = sys.excepthook

    def excepthook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        sys.excepthook = show
        while traceback is not None and not traceback.tb_frame.f_code.co_filename.startswith(_PACKAGE):
            traceback = traceback.tb_next
        error.__traceback__ = sys.last_traceback = _without_own_frames(traceback)
        show(kind, error, error.__traceback__)

    sys.excepthook = excepthook


def _without_own_frames(traceback: TracebackType | None) -> TracebackType | None:
    entries = []
    while traceback is not None:
        name = traceback.tb_frame.f_code.co_filename
        if not name.startswith(_PACKAGE) or name.startswith(_PUBLIC):
            entries.append(traceback)
        traceback = traceback.tb_next
    for entry, following in zip(entries, [*entries[1:], None], strict=False):
        entry.tb_next = following
    return entries[0] if entries else None
