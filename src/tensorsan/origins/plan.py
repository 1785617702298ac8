"""What the rewriter tells the probes about the source. Only what `marshal` can store."""

from __future__ import annotations

from typing import Any, NamedTuple

# The forms of expression, in `Spec.form`.
NAME = "name"
ATTRIBUTE = "attribute"
CALL = "call"
SUBSCRIPT = "subscript"
OPERATOR = "operator"
LITERAL = "literal"
DISPLAY = "display"  # tuples, lists, dicts, slices and comprehensions
CHOICE = "choice"  # evaluates to one of its operands
TARGET = "target"  # a name that a loop or `+=` has just bound
STORE = "store"  # `base[index] = value`
UPDATE = "update"  # `target += value`
OPAQUE = "opaque"

# The roles of an operand, in `Spec.role`. Arguments have their position or keyword.
CALLEE = "<callee>"
RECEIVER = "<receiver>"
BASE = "<base>"
INDEX = "<index>"
LEFT = "<left>"
RIGHT = "<right>"
ITEM = "<item>"

# Bits of `Spec.flags`.
LAST = 1  # the last operand that its parent evaluates
RETURNED = 2
WATCHED = 4  # still compared with its usual type and dtype once its statement has backed off
NAMES_DTYPE = 8
DROPPED = 16  # a statement of its own, whose value goes nowhere

# A probe's stand-in among the constants of compiled code.
PLACEHOLDER = "\0tensorsan:"

# Probes are bytearrays, which `marshal` and `pickle` write as plain bytes. On those this attribute is a
# method, and so true: code that has left the process takes its original branch.
ASLEEP = "isspace"

# Attributes that one sort of array has and the others lack. Their receivers are always checked.
TENSOR_ATTRIBUTES = frozenset((
    "to", "cpu", "cuda", "numpy", "detach", "float", "double", "half", "long", "int", "bool", "item",
    "unsqueeze", "permute", "dim", "clone", "contiguous", "backward", "requires_grad_", "type_as", "numel",
    "expand", "softmax", "sigmoid", "abs", "to_cpu", "to_gpu", "astype", "copy", "resize",
))  # fmt: skip


class Spec(NamedTuple):
    """One probed expression."""

    form: str
    span: tuple[int, int, int, int]
    function: str
    scope: int
    statement: int
    name: str = ""  # of the variable, attribute, callee or operator
    parent: int = -1
    role: str = ""
    flags: int = 0
    source: int = -1  # for a TARGET, the expression that it takes its value from
    constant: Any = None


class Plan(NamedTuple):
    specs: list[tuple[Any, ...]]
    guards: list[int]  # for each statement, the run of statements that sleeps together
    bindings: list[tuple[int, str, int]]  # scope (-1 for an attribute), name, and the expression assigned
    floats: list[tuple[float, int]]  # literals that get an object of their own, and their expression
