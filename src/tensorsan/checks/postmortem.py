"""Explain a dtype or device error from what its frames still hold, for any framework.

This serves where no operation could be retried. The error's text must agree with the operands.
"""

from __future__ import annotations

import re

from tensorsan import kinds
from tensorsan.arrays.dtypes import category
from tensorsan.checks import blame, clashes, devices
from tensorsan.checks.faults import Fault
from tensorsan.checks.scene import Scene, Suspect
from tensorsan.checks.words import a, dtypes_named_in
from tensorsan.findings import Wanted
from tensorsan.origins import plan
from tensorsan.origins.marks import DEVICE, DTYPE, GRAD

_SPEAKS_OF_DTYPE = re.compile(
    r"dtype|scalar ?type|data type|(input|result|label|weight|tensor) types?\b|types? of|not implemented for"
    r"|cannot cast|can't be cast|unsupported (scalartype|object type)|must be .*(integer|bool|long|float)"
    r"|bool tensor|np\.ndarray of type|found object|could not convert string|loop of ufunc|to be an? \w+ tensor",
    re.IGNORECASE,
)
_SPEAKS_OF_INDEX = re.compile(r"\bind(ex|ices)\b", re.IGNORECASE)
_SPEAKS_OF_DEVICE = re.compile(r"device|cuda|\bmps|\bgpu", re.IGNORECASE)


def explain(error: BaseException, scene: Scene) -> Fault | None:
    if not isinstance(error, RuntimeError | TypeError | ValueError | IndexError | AssertionError):
        return None
    if not scene.library_frames and scene.site is None:
        return None  # The program's own `raise` or `assert`.
    text = str(error).strip()
    if fault := devices.unusable_by_text(scene, text):
        return fault
    if _SPEAKS_OF_DEVICE.search(text) and (fault := _device_fault(scene, text)):
        return fault
    if "requires grad" in text and "numpy" in text:
        return _needs_grad(scene)
    return _dtype_fault(scene, text) if _SPEAKS_OF_DTYPE.search(text) else None


def _suspects(scene: Scene, axis: int) -> list[Suspect]:
    """Those nearest to the failure come first."""
    inner = {id(array): array for array in scene.library_arrays(2)}
    found = [scene.suspect(array, axis) for array in inner.values()] + scene.operands(axis)
    return [suspect for suspect in found if suspect.traits[axis]]


def _device_fault(scene: Scene, text: str) -> Fault | None:
    suspects = _suspects(scene, DEVICE)
    on_gpu = [suspect for suspect in suspects if suspect.traits.device != "cpu"]
    if on_gpu and "numpy" in text.lower():
        return devices.needs_cpu(scene, blame.foremost(on_gpu, DEVICE), "numpy")
    if len({suspect.traits.device for suspect in suspects}) < 2 or not re.search(
        "same|differ|match|but", text
    ):
        return None
    wanted = blame.chosen_device(suspects, scene)
    strays = [suspect for suspect in suspects if suspect.traits.device != wanted]
    chosen = [suspect for suspect in suspects if suspect.traits.device == wanted]
    return clashes.device_clash(scene, blame.foremost(strays, DEVICE), blame.foremost(chosen, DEVICE))


def _needs_grad(scene: Scene) -> Fault | None:
    suspects = _suspects(scene, GRAD)
    return needs_grad(blame.foremost(suspects, GRAD)) if suspects else None


def needs_grad(offending: Suspect) -> Fault:
    message = "a tensor that needs grad is used as a NumPy array"
    wanted = Wanted(container="numpy.ndarray")
    return Fault(
        kinds.WRONG_CONTAINER, "needs-grad", message, GRAD, offending, wanted=wanted, repair="detached"
    )


def _dtype_fault(scene: Scene, text: str) -> Fault | None:
    suspects = _suspects(scene, DTYPE)
    named = dtypes_named_in(text)
    site = scene.site
    if unusable := [suspect for suspect in suspects if suspect.traits.dtype in ("object", "str")]:
        if re.search("object|str|<U|ufunc", text):
            arrays = [suspect for suspect in unusable if suspect.traits.container != "pandas.DataFrame"]
            return refused_dtype(scene, blame.foremost(arrays or unusable, DTYPE), "float32")
    floats = [suspect for suspect in suspects if category(suspect.traits.dtype) == "float"]
    if site is not None and _SPEAKS_OF_INDEX.search(text) and not scene.library_frames:
        index = site.operand(plan.INDEX)
        if indices := [suspect for suspect in floats if index and suspect.place == index.place]:
            return refused_dtype(scene, indices[0], "int64")
    if site is not None and site.form == plan.UPDATE and not scene.library_frames and len(named) > 1:
        if suspects and suspects[0].traits.dtype in named and "cast" in text:
            wider = next(dtype for dtype in named if dtype != suspects[0].traits.dtype)
            return narrow_target(scene, suspects[0], "float32" if wider == "float64" else wider)
    if "label type" in text and floats:  # scikit-learn, given continuous labels
        return refused_dtype(scene, floats[-1], "int64")

    involved = [suspect for suspect in suspects if suspect.traits.dtype in named]
    present = list(dict.fromkeys(suspect.traits.dtype for suspect in involved))
    found = dtypes_named_in(re.split(r"\b(?:got|found|but|not|for|actual)\b", text)[-1])
    absent = [dtype for dtype in named if dtype not in present]
    if len(present) == 1 and present[0] in found + named[:1] and (absent or len(named) == 1):
        if present[0] in found or (len(named) == 1 and category(present[0]) != "float"):
            return refused_dtype(scene, blame.foremost(involved, DTYPE), next(iter(absent), ""))
    if len(present) > 1:
        if _SPEAKS_OF_INDEX.search(text) and (
            indices := [s for s in involved if s in floats and not s.is_state]
        ):
            return refused_dtype(scene, blame.foremost(indices, DTYPE), "int64")
        wanted = blame.chosen_dtype(involved, scene)
        strays = [suspect for suspect in involved if suspect.traits.dtype != wanted]
        chosen = [suspect for suspect in involved if suspect.traits.dtype == wanted]
        chosen.sort(key=lambda suspect: not suspect.is_state)
        return clashes.dtype_clash(scene, blame.foremost(strays, DTYPE), chosen[0])
    if "mask" in text and "bool" in named:
        masks = [s for s in suspects if "mask" in s.name and category(s.traits.dtype) in ("int", "uint")]
        return refused_dtype(scene, masks[0], "bool") if masks else None
    return None


def refused_dtype(scene: Scene, offending: Suspect, wanted: str, operation: str = "") -> Fault:
    """The operation does not take this operand's dtype, whatever the others have."""
    have = offending.traits.dtype
    operation = operation or scene.operation or "this operation"
    subject = offending.name if offending.name != "a value" else "its operand"
    message = f"{operation} does not take {have}, which {subject} is"
    if have in ("object", "str"):
        cause, message = "object-array", f"{operation} got an array of dtype {have}, not of numbers"
    elif wanted == "bool":
        cause, message = "mask-dtype", f"{operation} needs a bool mask, but {subject} is {have}"
    elif have == "bool":
        cause = "bool-arithmetic"
    elif wanted == "int64":
        cause = "float-index" if category(have) == "float" else "index-dtype"
        message = f"{operation} needs int64, but {subject} is {have}"
    else:
        cause = "unsupported-dtype"
    fault = Fault(kinds.DTYPE_MISMATCH, cause, message, DTYPE, offending, wanted=Wanted(dtype=wanted))
    fault.repair = f"cast to {wanted}"
    return fault


def narrow_target(scene: Scene, target: Suspect, wanted: str) -> Fault:
    have = target.traits.dtype
    message = (
        f"{scene.operation or 'an operation'} cannot store {a(wanted)} result in place in {a(have)} array"
    )
    fault = Fault(kinds.DTYPE_MISMATCH, "narrow-target", message, DTYPE, target, wanted=Wanted(dtype=wanted))
    fault.repair = f"widened to {wanted}"
    return fault
