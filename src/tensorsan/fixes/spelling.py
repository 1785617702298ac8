"""Modules and dtypes, in the names that a file already uses for them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from tensorsan.fixes.edits import Edit, insert_after, insert_before
from tensorsan.fixes.syntax import Node

# What a file that lacks a module gets: the usual name, and its import.
_USUAL = {
    "numpy": ("np", "import numpy as np"),
    "torch": ("torch", "import torch"),
    "tensorflow": ("tf", "import tensorflow as tf"),
    "keras": ("keras", "import keras"),
    "jax.numpy": ("jnp", "import jax.numpy as jnp"),
    "jax": ("jax", "import jax"),
    "chainer": ("chainer", "import chainer"),
    "functools": ("functools", "import functools"),
    "pandas": ("pd", "import pandas as pd"),
}
_SAME = {"tensorflow": ("tensorflow.compat.v1", "tensorflow.compat.v2"), "keras": ("tensorflow.keras",)}
_DTYPE_MODULES = {"torch": "torch", "tf": "tensorflow", "jax": "jax.numpy"}
_ALIASES = {
    "double": "float64",
    "half": "float16",
    "long": "int64",
    "short": "int16",
    "byte": "uint8",
    "cfloat": "complex64",
    "cdouble": "complex128",
}
_DTYPE = re.compile(r"(b?float|u?int|complex)\d*_?|bool_?|object|" + "|".join(_ALIASES))


def imported(near: Node, dotted: str) -> str:
    """How the file can say `dotted` with the imports that it has, or "" if it cannot."""
    package, dot, rest = dotted.partition(".")
    spellings = [
        alias + name[len(target) :]
        for name in (dotted, *(same + dot + rest for same in _SAME.get(package, ())))
        for alias, target in near.document.imports.items()
        if f"{name}.".startswith(f"{target}.")
    ]
    return min(spellings, key=len, default="")


def spell(near: Node, dotted: str) -> str:
    """As `imported`, else by the usual name, whose import `missing_imports` adds."""
    module = next(name for name in _USUAL if f"{dotted}.".startswith(f"{name}."))
    return imported(near, dotted) or (imported(near, module) or _USUAL[module][0]) + dotted[len(module) :]


def missing_imports(edits: Sequence[Edit]) -> Iterator[Edit]:
    for document in dict.fromkeys(edit.document for edit in edits):
        own = [edit for edit in edits if edit.document is document]
        for alias, statement in _USUAL.values():
            use = re.compile(rf"(?<![\w.]){alias}\.")
            is_used = any(use.search(edit.text) for edit in own)
            if is_used and alias not in document.imports and not use.search(document.text):
                yield at_top(document.root, statement)


def at_top(module: Node, line: str) -> Edit:
    """A new line after the first run of imports, or else after the docstring."""
    last = None
    for statement in module.body:
        first = statement.children[0]
        is_docstring = last is None and first.kind == "Expr" and first["value"].kind == "SimpleString"
        if first.kind not in ("Import", "ImportFrom") and not is_docstring:
            return insert_after(last, line) if last else insert_before(statement, line)
        last = statement
    assert last is not None
    return insert_after(last, line)


def family_of(container: str) -> str:
    """ "torch", "numpy", "pandas", "tf", "keras", "jax", "chainer"; or "python" for a list or a number."""
    return container.partition(".")[0] if "." in container else "python" if container else ""


def dtype_text(near: Node, family: str, dtype: str) -> str:
    if family in _DTYPE_MODULES:
        name = "long" if (family, dtype) == ("torch", "int64") else dtype
        return (
            "bool" if (family, dtype) == ("jax", "bool") else f"{spell(near, _DTYPE_MODULES[family])}.{name}"
        )
    if dtype == "bool":
        return "bool"
    numpy = imported(near, "numpy") if family != "keras" else ""
    return f"{numpy}.{dtype}" if numpy else f'"{dtype}"'


def names_dtype(node: Node) -> bool:
    """Whether this is `np.float64`, `float`, `"int32"` or the like."""
    if node.kind == "SimpleString":
        return bool(_DTYPE.fullmatch(node.text[1:-1]))
    is_name = node.kind == "Name" or (node.kind == "Attribute" and node.document.is_module(node))
    return is_name and bool(_DTYPE.fullmatch(node.name))
