"""Tools that read bytecode must not meet the probes in it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any

from tensorsan.origins import plan
from tensorsan.origins.probes import ENTRY_POINTS, Probe
from tensorsan.origins.sources import codes_in
from tensorsan.origins.tracker import Tracker
from tensorsan.patching import Patches


def original_of(code: CodeType, tracker: Tracker) -> CodeType:
    """The code that Python would have compiled in place of `code`."""
    source = tracker.sources.get(code.co_filename)
    if source is None or source.original is None:
        return code

    def outline(one: CodeType) -> object:
        return one.co_name, one.co_firstlineno, one.co_varnames[: one.co_argcount], one.co_freevars

    twins = [twin for twin in codes_in(source.original) if outline(twin) == outline(code)]
    if len(twins) > 1 and hasattr(code, "co_positions"):  # Lambdas on one line.
        positions = set(code.co_positions())
        twins = [twin for twin in twins if sum(p not in positions for p in twin.co_positions()) == 0]
    return twins[0] if len(twins) == 1 else code


def hide_from_numba(bytecode: Any, tracker: Tracker, patches: Patches) -> None:
    read = bytecode.get_code_object

    def get_code_object(function: object) -> object:
        code = read(function)
        return original_of(code, tracker) if type(code) is CodeType else code

    patches.set(bytecode, "get_code_object", get_code_object)


def hide_from_cloudpickle(cloudpickle: Any, tracker: Tracker, patches: Patches) -> None:
    """Probed code would load anywhere too, but the original gives the same bytes as a plain run."""
    reduce, names = cloudpickle._code_reduce, cloudpickle._extract_code_globals
    table = cloudpickle.Pickler._dispatch_table
    table[CodeType] = lambda code: reduce(original_of(code, tracker))
    patches.on_undo(lambda: table.__setitem__(CodeType, reduce))
    patches.set(cloudpickle, "_extract_code_globals", lambda code: names(original_of(code, tracker)))


def hide_from_dynamo(transformation: Any, tracker: Tracker, patches: Patches) -> None:
    """Make every guard read as asleep to Dynamo, which then traces the original branch alone."""
    prepare = transformation.propagate_line_nums

    def propagate_line_nums(instructions: list[Any]) -> None:
        after_probe = False
        for instruction in instructions:
            if instruction.opname == "LOAD_CONST" and isinstance(instruction.argval, Probe):
                instruction.argval, instruction.arg, after_probe = 1, None, True
            elif instruction.opname != "EXTENDED_ARG":
                if after_probe and instruction.argval == plan.ASLEEP:
                    instruction.argval = "real"
                after_probe = False
        prepare(instructions)

    patches.set(transformation, "propagate_line_nums", propagate_line_nums)


def skip_in_dynamo(torch: Any, functions: Iterable[Callable[..., Any]] = ENTRY_POINTS) -> None:
    """Where Dynamo leaves a frame to Python, it must not compile what of ours that frame calls."""
    frames = torch._C._dynamo.eval_frame
    never = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for function in functions:
        frames.set_code_exec_strategy(function.__code__, never)
