"""Faults of two operands that disagree: their words, their finer cause, and what else shares that cause."""

from __future__ import annotations

from typing import Any

from tensorsan import kinds
from tensorsan.arrays.dtypes import category
from tensorsan.checks import static
from tensorsan.checks.faults import Fault
from tensorsan.checks.scene import Scene, Suspect
from tensorsan.checks.words import a
from tensorsan.findings import Wanted
from tensorsan.origins import plan, values
from tensorsan.origins.marks import AUTOCAST, COLLATED, DEVICE, DTYPE, PARAMETER, Place
from tensorsan.origins.probes import Site
from tensorsan.origins.values import facts_of

_FACTORIES = frozenset(
    [
        "zeros",
        "ones",
        "empty",
        "full",
        "eye",
        "arange",
        "linspace",
        "logspace",
        "rand",
        "randn",
        "randint",
        "randperm",
        "tensor",
        "as_tensor",
        "Tensor",
        "normal",
        "FloatTensor",
        "LongTensor",
        "tril_indices",
        "triu_indices",
        "hann_window",
        "hamming_window",
    ]
)


def dtype_clash(scene: Scene, offending: Suspect, other: Suspect, operation: str = "") -> Fault:
    have, want = offending.traits.dtype, other.traits.dtype
    operation = operation or scene.operation or "an operation"
    if other.is_state and not offending.is_state and scene.library_frames:
        message = f"{operation} got {a(have)} {_noun(offending)}, but its weights are {want}"
    elif offending.is_state and not other.is_state and scene.library_frames:
        message = f"{operation} has {have} weights, but got {a(want)} {_noun(other)}"
    else:
        message = (
            f"{operation} mixes dtypes: {offending.name} is {have}, but {_second(offending, other)} is {want}"
        )
    fault = Fault(kinds.DTYPE_MISMATCH, "stray-dtype", message, DTYPE, offending, other, Wanted(dtype=want))
    fault.repair = f"cast to {want}"
    origin = fault.origin_step
    if origin is not None and origin.how == AUTOCAST:
        in_backward = scene.user_frames and scene.user_frames[0].function == "backward"
        fault.cause = "autocast-backward" if in_backward else "autocast-result"
    elif category(want) == "complex" != category(have):
        fault.cause = "real-for-complex"
    elif category(have) in ("bool", "int", "uint") and category(want) == "float":
        fault.cause = "integer-data"
    _refine_by_owner(fault, scene)
    _refine_by_dropped_conversion(fault, scene)
    if conversion := scene.tracker.lineage.model_conversions.get(want):
        fault.related["model-converted"] = conversion
    return fault


def device_clash(scene: Scene, offending: Suspect, other: Suspect, operation: str = "") -> Fault:
    have, want = offending.traits.device, other.traits.device
    operation = operation or scene.operation or "an operation"
    if other.is_state and not offending.is_state and scene.library_frames:
        message = f"{operation} has its weights on {want}, but its {_noun(offending)} is on {have}"
    else:
        message = f"{operation} mixes devices: {offending.name} is on {have}, but {_second(offending, other)} is on {want}"
    fault = Fault(kinds.DEVICE_MISMATCH, "not-moved", message, DEVICE, offending, other, Wanted(device=want))
    fault.repair = f"moved to {want}"
    maker = site_of(scene, fault.origin_step.place) if fault.origin_step else None
    loops = [
        step.place for step in offending.mark.trails[DEVICE].steps if step.how == COLLATED and step.place
    ]
    if have != "cpu" and want != "cpu":
        fault.cause = "wrong-gpu"
    elif any(frame.module.startswith("torch.optim") for frame in scene.library_frames):
        fault.cause = "optimizer-state"
        fault.siblings.append(
            f"optimizer of {scene.place_of(scene.user_frames[0])[:2] if scene.user_frames else ''}"
        )
    elif loops:
        fault.cause, fault.related["batch"] = "batch-not-moved", loops[-1]
        fault.siblings.append(f"batch of {loops[-1][:2]}")
    elif maker is not None and maker.name == "cpu":
        fault.cause = "moved-to-cpu"
    elif maker is not None and maker.name in _FACTORIES and maker.place.function not in ("", "__init__"):
        running = {frame.function for frame in scene.user_frames}
        if maker.place.function in running or offending.mark.shape == () or scene.models:
            fault.cause = "factory-without-device"
    _refine_by_structure(fault, scene)
    _refine_by_owner(fault, scene)
    _refine_by_dropped_conversion(fault, scene)
    if move := scene.tracker.lineage.model_conversions.get(want):
        fault.related["model-moved"] = move
    return fault


def site_of(scene: Scene, place: Place | None) -> Site | None:
    source = scene.tracker.sources.get(place.file) if place else None
    return next((site for site in source.sites if site.place == place), None) if source else None


def _noun(suspect: Suspect) -> str:
    return suspect.name if suspect.name.isidentifier() and len(suspect.name) > 2 else "input"


def _second(first: Suspect, second: Suspect) -> str:
    return "the other" if second.name in (first.name, "a value") else second.name


def _refine_by_dropped_conversion(fault: Fault, scene: Scene) -> None:
    step = fault.origin_step
    dropped = scene.tracker.lineage.dropped_conversions.get((fault.axis, step.place)) if step else None
    if dropped is not None:
        fault.cause, fault.related["dropped"] = "dropped-conversion", dropped


def _refine_by_owner(fault: Fault, scene: Scene) -> None:
    """The offending value belongs to a model. Why did the model's own move or cast miss it?"""
    assert fault.offending is not None
    owner, attribute = scene.owner_of(fault.offending.value)
    origin = fault.origin_step
    if owner is None and not (origin and origin.how == PARAMETER):
        _refine_by_attribute_read(fault, scene)
        return
    trait = fault.offending.traits[fault.axis]
    strays = [model for model in scene.models if _is_wholly(model, fault.axis, trait)]
    if owner is not None and not fault.offending.is_state and not any(model is owner for model in strays[:1]):
        _blame_attribute(fault, scene, attribute)
        return
    if (
        owner is not None
        and not fault.offending.is_state
        and scene.user_frames[0].variables().get("self") is owner
    ):
        _blame_attribute(fault, scene, attribute)
        return
    whole = strays[-1] if strays else owner
    fault.cause = "model-not-moved" if fault.axis == DEVICE else "model-dtype"
    if whole is None:
        return
    tags = scene.tracker.tags
    if births := [mark.trails[0].steps[0].place for mark in tags.all_of(whole)[:1]]:
        fault.related.update({"model-built": place for place in births if place})
    members = [whole]
    for outer in (model for model in scene.models if not any(model is stray for stray in strays)):
        for name, held in static.own_attributes(outer).items():
            parts = [part for _, part in values.parts_of(held, values.sort_of(held))]
            if name != "_modules" and any(part is whole for part in parts):
                fault.cause, members = "layers-in-container", parts
                fault.related.update({"container": place for place in _assignments(scene, name)[:1]})
    running = {frame.function for frame in scene.user_frames}
    if fault.cause != "layers-in-container" and origin and origin.place and origin.place.function in running:
        if any(frame.function == origin.place.function == "forward" for frame in scene.user_frames):
            fault.cause = "layer-in-forward"
    for member in (part for part in members if values.sort_of(part) == values.MODEL):
        fault.siblings += _origins_of([tensor for _, tensor in values.state_of(member)], fault, scene)


def _refine_by_attribute_read(fault: Fault, scene: Scene) -> None:
    """A slice or product of a plain attribute has that attribute's origin."""
    origin = fault.origin_step
    for model in scene.models[:2] if origin else ():
        for name, held in static.own_attributes(model).items():
            if (
                values.sort_of(held) == values.ARRAY
                and origin
                and origin.place in _origins_of([held], fault, scene)
            ):
                _blame_attribute(fault, scene, name)
                return


def _blame_attribute(fault: Fault, scene: Scene, name: str) -> None:
    conversions = scene.tracker.lineage.model_conversions
    if fault.axis == DEVICE or fault.wanted.dtype in conversions:
        fault.cause = "plain-attribute"
        fault.related.update({"attribute": place for place in _assignments(scene, name)[:1]})


def _assignments(scene: Scene, attribute: str) -> list[Place]:
    paths = dict.fromkeys(frame.live.f_code.co_filename for frame in scene.user_frames)
    sources = [scene.tracker.sources[path] for path in paths]
    return [site.place for source in sources for site in source.bindings.get((-1, attribute), ())]


def _is_wholly(model: Any, axis: int, trait: str) -> bool:
    """Counters such as BatchNorm's stay integers in a model of any dtype."""
    traits = [facts.traits for _, tensor in values.state_of(model) for facts in facts_of(tensor)]
    return all(one[axis] == trait for one in traits if axis == DEVICE or category(one.dtype) == "float")


def _origins_of(arrays: list[Any], fault: Fault, scene: Scene) -> list[Place | str]:
    assert fault.offending is not None
    marks = [mark for array in arrays if (mark := scene.tracker.tags.current(array))]
    trait = fault.offending.traits[fault.axis]
    steps = [mark.trails[fault.axis].origin for mark in marks if mark.traits[fault.axis] == trait]
    return list(dict.fromkeys(step.place for step in steps if step and step.place))


def _refine_by_structure(fault: Fault, scene: Scene) -> None:
    """A graph or batch that was left on the CPU as a whole is one cause, whichever tensor of it strikes."""
    assert fault.offending is not None
    origin = fault.origin_step
    for frame in scene.user_frames if origin else ():
        for name, local in list(frame.variables().items())[:400]:
            sort = values.sort_of(local)
            is_bundle = sort in (values.RECORD, values.MAPPING) or (
                sort == values.SEQUENCE and name == "batch"
            )
            if not is_bundle or name.startswith("__") or name == "self":
                continue
            tensors = [array for _, array in values.arrays_in(local, 200) if facts_of(array)]
            devices = {facts_of(tensor)[0].traits.device for tensor in tensors} - {""}
            origins = _origins_of(tensors, fault, scene)
            if origin and origin.place in origins and devices == {fault.offending.traits.device}:
                fault.siblings += origins
                if fault.cause in ("not-moved", "factory-without-device"):
                    fault.cause = "structure-not-moved"
                    fault.related.update({"structure": place for place in _bound_at(scene, frame, name)[-1:]})


def _bound_at(scene: Scene, frame: Any, name: str) -> list[Place]:
    site = scene.site_in(frame)
    bindings = site.source.bindings.get((site.scope, name), ()) if site else ()
    return [binding.place for binding in bindings if binding.time and binding.form != plan.LITERAL]
