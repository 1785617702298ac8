"""The warnings: conversions that nobody asked for. An explicit cast would only hide them, so none is added
that does what the implicit one did."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace as changed

from tensorsan.arrays.dtypes import category, holds_every_value, itemsize
from tensorsan.findings import Operand
from tensorsan.fixes import scopes
from tensorsan.fixes.casts import cast, conversions, dtype_argument, is_scalar, narrowing, retype
from tensorsan.fixes.edits import HOLE, Candidate, Edit, candidate, replace, wrap
from tensorsan.fixes.problem import Problem, Spot
from tensorsan.fixes.spelling import at_top, dtype_text, imported, spell
from tensorsan.fixes.syntax import NUMBERS, Node

_WIDER = {"float16": "float32", "bfloat16": "float32", "float32": "float64", "bool": "int64"}


def _sides(problem: Problem) -> list[Problem]:
    return [problem, problem.swapped()] if problem.other.container else [problem]


def _room_for(problem: Problem) -> list[str]:
    """Dtypes that could hold what the offending operand's own cannot."""
    have = problem.have
    whole = ["int32", "int64", "float32", "float64"] if category(have) in ("int", "uint") else []
    other = "float32" if problem.other.container == "float" and whole else problem.other.dtype
    named = [problem.want, other, _WIDER.get(have, ""), *whole]
    if category(have) == "float":
        named = [dtype for dtype in named if category(dtype) in ("float", "complex")]
    return [dtype for dtype in dict.fromkeys(named) if dtype and not holds_every_value(dtype, have)]


def wider_target(problem: Problem) -> Iterator[Candidate]:
    """The array or placeholder that receives the values is made in a dtype that holds them."""
    groups = []
    for side in _sides(problem):
        places = [spot for spot in (*side.origins, *reversed(side.aliases[1:])) if spot.is_single]
        is_arithmetic = side.strike is not None and side.strike.kind == "BinaryOperation"
        for want in _room_for(side)[:2]:
            made = [
                candidate(f"make it {want} where it is made, so that it holds these values", edits)
                for spot in places[:2]
                for edits in conversions(spot, want)
            ]
            used = [
                candidate(f"compute this in {want}, which holds these values", cast(spot, want))
                for spot in side.aliases[:1]
                if spot.is_single and spot.family != "python"
            ]
            groups.append([*used, *made] if is_arithmetic else [*made, *used])
    yield from (group[0] for group in groups if group)
    yield from (one for group in groups for one in group[1:])


def jax_in_64_bits(problem: Problem) -> Iterator[Candidate]:
    strike = problem.strike
    uses_jax = strike and any(name.startswith("jax") for name in strike.document.imports.values())
    if strike and uses_jax and itemsize(problem.have) == 8 and "jax_enable_x64" not in strike.document.text:
        line = f'{spell(strike, "jax.config")}.update("jax_enable_x64", True)'
        yield candidate(
            "turn on JAX's 64-bit types, which these values need", at_top(strike.document.root, line)
        )


def _placeholder(problem: Problem) -> Node | None:
    spots = [spot for side in _sides(problem) for spot in (*side.trail, *side.aliases)]
    nodes = [*(spot.node for spot in spots), *map(problem.related, problem.finding.related)]
    return next((node for node in nodes if node and node.calls("placeholder")), None)


def _fed(problem: Problem) -> Operand | None:
    return next((one for one in problem.finding.operands if not one.container.startswith("tf.")), None)


def matching_placeholder(problem: Problem) -> Iterator[Candidate]:
    """Declare the placeholder as what is fed to it; where the graph needs the old dtype, it casts."""
    call, fed = _placeholder(problem), _fed(problem)
    declared = dtype_argument(call) if call else None
    if call is None or declared is None or fed is None:
        return
    is_copy = problem.finding.kind == "hidden-copy"
    dtype = "float32" if category(fed.dtype) == "float" or fed.container == "float" else fed.dtype or "int64"
    if is_copy and itemsize(fed.dtype) >= itemsize(declared.name):
        return
    retyped = replace(declared, dtype_text(call, "tf", fed.dtype if is_copy else dtype))
    if not is_copy:
        yield candidate(f"declare the placeholder as {dtype}, which is what is fed to it", retyped)
    leaf = next(iter(call.parent.targets), None) if call.parent else None
    uses = [use for use in scopes.uses(leaf) if not _is_feed_key(use)] if leaf else []
    if is_copy and uses:
        casts = [wrap(use, f"{spell(use, 'tensorflow')}.cast({HOLE}, {declared.text})") for use in uses]
        yield candidate(f"feed it as {fed.dtype}, and let the graph cast it", retyped, casts)


def _is_feed_key(use: Node) -> bool:
    parent = use.parent
    is_key = parent is not None and parent.get("key") is use
    return is_key or (parent is not None and parent.kind in ("Index", "Attribute", "Return"))


def narrow_the_small_side(problem: Problem) -> Iterator[Candidate]:
    """A scalar, a tuple or a small table makes a large array wide: it is given that array's dtype."""
    sides = sorted(_sides(problem), key=lambda side: side.offending.bytes or 0)
    small, large = sides[0], sides[-1].offending
    if len(sides) < 2 or not large.dtype or problem.strike is None:
        return
    want, like = large.dtype, sides[-1].operand
    if category(want) != "float" and problem.finding.kind == "silent-promotion":
        return
    model = like.node if like and like.node.is_path else None
    spots = [spot for spot in (*small.origins, *small.trail[1:]) if spot.is_single]
    if is_scalar(small.offending.container) and small.offending.container.startswith("numpy"):
        builtin = "float" if category(want) == "float" else "int"
        for spot in spots[:1] if problem.finding.kind == "silent-promotion" else ():
            title = f"make it a Python {builtin}, which takes the array's dtype"
            yield candidate(title, wrap(spot.node, f"{builtin}({HOLE})"))
    title = f"make this {want} too, so that the large array stays as it is"
    if small.operand and small.operand.family == "python":
        alike = _constants_beside(small.operand) if small.operand.container in ("tuple", "list") else []
        yield candidate(title, [_as_dtype(spot, want, model) for spot in alike or [small.operand]])
    for spot in (spot for spot in spots if spot.family != "python"):
        yield from (candidate(title, edits) for edits in conversions(spot, want))
    if small.operand and small.operand.is_single:
        yield candidate(title, _as_dtype(small.operand, want, model))


def _constants_beside(spot: Spot) -> list[Spot]:
    """In `(x - MEAN) / STD`, the second would promote as soon as the first no longer did."""
    top = spot.node
    while top.parent and top.parent.kind == "BinaryOperation":
        top = top.parent
    sides = [side for operation in top.walk("BinaryOperation") for side in operation.operands]
    values = {side: (leaf := scopes.binding(side.text, side)) and scopes.bound_value(leaf) for side in sides}
    alike = [side for side in sides if (values[side] or side).kind in ("Tuple", "List")]
    return [changed(spot, node=node) for node in dict.fromkeys([spot.node, *alike])]


def _as_dtype(spot: Spot, want: str, like: Node | None) -> Edit:
    if spot.family != "python" and not is_scalar(spot.container):
        return cast(spot, want, like)
    numpy = spell(spot.node, "numpy")
    dtype = f"{like.text}.dtype" if like else f"{numpy}.{want}"
    if is_scalar(spot.container):
        template = f"{dtype}.type({HOLE})" if like else f"{dtype}({HOLE})"
    else:
        template = f"{numpy}.asarray({HOLE}, dtype={dtype})"
    return wrap(spot.node, template, narrowing(spot.dtype, want))


def stay_narrow(problem: Problem) -> Iterator[Candidate]:
    """Integers that meet a float, or are joined with one, become float64 unless they are float32 first."""
    strike = problem.strike
    for side in _sides(problem):
        operand = side.operand
        is_narrow = category(side.have) in ("int", "uint", "bool") and itemsize(side.have) <= 4
        if operand and operand.is_single and is_narrow and operand.node.kind not in NUMBERS:
            yield candidate("compute in float32, which is wide enough", cast(operand, "float32"))
    wide = [side for side in _sides(problem) if itemsize(side.have) >= 8]
    narrow = min((one.dtype for one in problem.finding.operands if one.dtype), key=itemsize, default="")
    want = problem.want or (narrow if itemsize(narrow) < 8 else "float32")
    for spot in (spot for side in wide for spot in (*side.origins, *side.aliases[:1])):
        if spot.family != "python":
            yield from (candidate(f"make this {want} too", edits) for edits in conversions(spot, want))
    if strike and (edits := retype(Spot(strike, problem.offending.container, "float64"), want)):
        yield candidate(f"ask for {want}", edits)


def convert_once(problem: Problem) -> Iterator[Candidate]:
    """What is converted at every use is converted where it is made."""
    want = problem.want or problem.other.dtype or "float32"
    title = f"make it {want} once, so that it is not copied at each use"
    spots = [*problem.origins, *reversed(problem.aliases[1:]), *problem.trail[1:]]
    for spot in spots:
        if spot.family == "python" and spot.is_single and imported(spot.node, "numpy"):
            yield candidate(title, _as_dtype(spot, want, None))
        elif spot.dtype != want:
            yield from (candidate(title, edits) for edits in conversions(spot, want))
