"""Python imports this at start-up in every process of a run, since its folder is put on PYTHONPATH.

It may be run by any Python that the program starts, so it keeps to the oldest syntax.
"""

import os
import sys


def _start():  # type: () -> None
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    sys.path_importer_cache.pop(here, None)
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")  # The environment's own, which this one hid.
    except ImportError:
        pass
    finally:
        sys.modules.setdefault("sitecustomize", this)
        if sys.version_info[:2] >= (3, 10) and "TENSORSAN_RUN" in os.environ:
            _watch(os.path.dirname(os.path.dirname(here)))


def _watch(package):  # type: (str) -> None
    loaded_by_python = set(sys.modules)
    # Loaded by path: the process may belong to another environment, whose sys.path must stay its own.
    from importlib.machinery import PathFinder
    from importlib.util import module_from_spec

    spec = PathFinder.find_spec("tensorsan", [os.path.dirname(package)])
    if spec and spec.loader:
        sys.modules["tensorsan"] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules["tensorsan"])
        from tensorsan.running.imports import OwnImports

        imports = OwnImports(loaded_by_python)
        imports.serve(package)
        imports.serve(os.path.join(package, "running"))
        from tensorsan.running import watched

        watched.start(imports)


_start()
