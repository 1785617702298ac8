"""Decide, for a value that a probe sees, where it got each of its traits."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Sequence
from typing import Any

from tensorsan.origins import marks as steps
from tensorsan.origins import plan, values
from tensorsan.origins.marks import CONTAINER, DTYPE, GRAD, Facts, Mark, Place, Traits, born, derive
from tensorsan.origins.probes import Site
from tensorsan.origins.tags import Tags
from tensorsan.origins.values import facts_of

MODEL_CONVERSIONS = frozenset(
    ("to", "cuda", "cpu", "float", "double", "half", "bfloat16", "type", "to_empty")
)
MOST_MARKS = 12  # kept for a structure
VISITS_OF_A_CHECKPOINT = 4000

_READS = (plan.NAME, plan.ATTRIBUTE, plan.OPAQUE)
_DATA_FRAME = "pandas.DataFrame"
_STRUCTURES = (values.SEQUENCE, values.MAPPING, values.RECORD)


class Lineage:
    def __init__(self, tags: Tags) -> None:
        self.tags = tags
        # Batches that libraries hold. A copy that one makes (pinned, moved) is known by its shape.
        self.batches: deque[Mark] = deque(maxlen=32)
        # What the program chose, which tells the offending operand from the other.
        self.naming_places: dict[str, set[Place]] = {}
        self.tensor_places: dict[str, set[tuple[str, int]]] = {}
        self.model_dtypes: Counter[str] = Counter()
        self.model_conversions: dict[str, Place] = {}  # by dtype and by device
        self.dropped_conversions: dict[tuple[int, Place | None], Place] = {}  # by axis and origin
        self._state_before: dict[str, Mark] = {}

    def mark(self, site: Site, value: Any, sort: int, returned: Site | None) -> tuple[Mark, ...]:
        """The marks of `value` and of the arrays in it, tagging those that have none."""
        if sort == values.MODEL:
            return self._mark_model(site, value)
        if sort == values.ITERATOR:
            if site.form in _READS:
                return tuple(mark for source in self._bindings(site) for mark in source.marks)[:MOST_MARKS]
            return tuple(mark for mark in self._parents(site, None) if mark.traits.dtype)[:MOST_MARKS]
        found = [self._mark_one(site, value, facts, returned) for facts in facts_of(value)]
        if sort in _STRUCTURES:
            visits = VISITS_OF_A_CHECKPOINT if site.name == "load" else 160 if site.form == plan.CALL else 40
            is_lookup_only = sort == values.RECORD and site.role in (plan.BASE, plan.RECEIVER)
            for _, array in values.arrays_in(value, visits):
                for facts in facts_of(array):
                    if is_lookup_only:
                        found += filter(None, [self.tags.get(array, facts.traits)])
                    else:
                        found.append(self._mark_one(site, array, facts, returned, inside=True))
            if len(found) > MOST_MARKS:
                distinct = {(m.traits, m.trails[DTYPE].steps[0].place): m for m in reversed(found)}
                found = list(reversed(distinct.values()))[:MOST_MARKS]
        return tuple(found)

    def before_operation(self, site: Site, receiver: Any) -> None:
        """Note what the operation is about to change in place."""
        if (
            site.form == plan.CALL
            and site.name in MODEL_CONVERSIONS
            and values.sort_of(receiver) == values.MODEL
        ):
            state = values.state_of(receiver)
            self._state_before = {name: mark for name, tensor in state if (mark := self.tags.current(tensor))}
        elif site.form == plan.STORE and (column := site.operand(plan.RIGHT)) is not None:
            frame = next(
                (facts for facts in facts_of(receiver) if facts.traits.container == _DATA_FRAME), None
            )
            for mark in column.marks[:1] if frame else ():
                assert frame is not None
                facts = frame._replace(traits=Traits(_DATA_FRAME, mark.traits.dtype))
                if mark.traits.dtype and self.tags.get(receiver, facts.traits) is None:
                    self.tags.put(receiver, derive(facts, site.place, [*self.tags.all_of(receiver), mark]))

    def recall(self, site: Site, facts: Facts) -> Mark | None:
        """For an untagged value that is read by name: what the assignments to that name last saw."""
        candidates = [
            ((mark.shape == facts.shape, source.time, source.place.line <= site.place.line), mark)
            for source in self._bindings(site)
            for mark in (*source.marks, *(source.memory or {}).values())
            if mark.traits == facts.traits
        ]
        if not candidates:
            return None
        best = max(rank for rank, _ in candidates)
        tied = [mark for rank, mark in candidates if rank == best]
        return (tied[0] if best[1] else tied[-1])._replace(shape=facts.shape, nbytes=facts.nbytes)

    def from_batch(self, facts: Facts) -> list[Mark]:
        alike = (
            m for m in reversed(self.batches) if m.shape == facts.shape and m.traits[:2] == facts.traits[:2]
        )
        return [mark] if (mark := next(alike, None)) else []

    def _bindings(self, site: Site) -> Sequence[Site]:
        table = site.source.bindings
        if site.form == plan.ATTRIBUTE:
            return table.get((-1, site.name), ())
        return table.get((site.scope, site.name), ()) if site.form == plan.NAME else ()

    def _mark_one(
        self, site: Site, value: Any, facts: Facts, returned: Site | None, *, inside: bool = False
    ) -> Mark:
        is_new_display = site.form == plan.DISPLAY and not inside
        mark = None if is_new_display else self.tags.get(value, facts.traits)
        if mark is None:
            mark = born(facts, site.place, steps.MADE) if is_new_display else None
            mark = mark or self._trace(site, value, facts, returned, inside)
        elif mark.awaits_place:
            mark = mark.placed(site.place)
        elif not (facts.traits.grad and site.form == plan.CALL and self._calls_model(site)):
            return (
                mark if mark.shape == facts.shape else mark._replace(shape=facts.shape, nbytes=facts.nbytes)
            )
        if facts.traits.grad and site.form == plan.CALL and self._calls_model(site):
            mark = mark._replace(
                trails=(*mark.trails[:GRAD], born(facts, site.place, steps.MADE).trails[GRAD])
            )
        self.tags.put(value, mark)
        return mark

    def _trace(self, site: Site, value: Any, facts: Facts, returned: Site | None, inside: bool) -> Mark:
        """Mark a value that has no tag."""
        traits = facts.traits
        if site.form in _READS:
            return self._trace_read(site, value, facts)
        parents = [*self.tags.all_of(value), *self._parents(site, returned)]
        if inside or site.form in (plan.TARGET, plan.SUBSCRIPT, plan.CHOICE):
            # One of several things that were held together; the one of its own shape is the likeliest.
            parents.sort(key=lambda mark: (mark.shape or ())[1:] != facts.shape and mark.shape != facts.shape)
            if not any(mark.traits[:2] == traits[:2] for mark in parents):
                parents = self.from_batch(facts) or parents
            if not any(mark.traits.dtype for mark in parents) and self._only_hands_on(site, inside):
                return (site.memory or {}).get(traits) or born(facts, site.place, steps.KEPT, known=False)
        if (
            not traits.dtype
            and site.form == plan.CALL
            and not (returned and traits in (returned.memory or ()))
        ):
            parents = [mark for mark in parents if mark.traits == traits == Traits("torch.device")]
        how, reborn = steps.MADE, []
        if site.flags & plan.NAMES_DTYPE and traits.dtype and not inside:
            how, reborn = steps.NAMED, [DTYPE]
            self.naming_places.setdefault(traits.dtype, set()).add(site.place)
        elif site.form == plan.CALL and (site.name.endswith("_like") or site.name.startswith("new_")):
            reborn = [DTYPE]
        elif traits.container == "torch.Tensor" and traits.dtype in ("float16", "bfloat16"):
            from tensorsan.origins import torch

            how = steps.AUTOCAST if torch.autocast_dtype(traits.device) == traits.dtype else how
        if _merges_columns(value, traits, parents):
            parents = [mark for mark in parents if mark.traits.container == _DATA_FRAME]
            how, reborn = steps.CHANGED if how == steps.MADE else how, [DTYPE]
        if traits.grad and site.form == plan.CALL and ("loss" in site.name or "entropy" in site.name):
            reborn.append(GRAD)
        if traits.container == "torch.Tensor":
            self.tensor_places.setdefault(traits.dtype, set()).add(site.place[:2])
        mark = derive(facts, site.place, parents, how=how, reborn=reborn)
        return mark.placed(site.place) if any(parent.awaits_place for parent in parents) else mark

    def _trace_read(self, site: Site, value: Any, facts: Facts) -> Mark:
        base = site.operand(plan.BASE)
        if base is not None and base.sort == values.ARRAY:
            # An array's own attribute: `x.T`, `frame.values`, `weight.grad`.
            merged = [DTYPE] if _merges_columns(value, facts.traits, base.marks) else []
            return derive(facts, site.place, base.marks, how=steps.CHANGED, reborn=merged)
        if mark := self.recall(site, facts):
            return mark
        parents = self.tags.all_of(value) or self.from_batch(facts) or self._forward_results(site, facts)
        if not parents and base is not None:
            parents = [mark for mark in base.marks if mark.traits[:3] == facts.traits[:3]]
        if not parents and site.scope and site.form == plan.NAME:
            outer = [s for s in site.source.bindings.get((0, site.name), ()) if s.form == plan.LITERAL]
            parents = [mark for s in outer if s.constant is value for mark in s.marks]
        if not parents:
            return born(facts, site.place, steps.KEPT, known=False)
        mark = derive(facts, site.place, parents).placed(site.place)
        # What none of them had was a library's doing, not this line's.
        trails = [t._replace(known=False) if len(t.steps) == 1 and t.steps[0].place == site.place
                  and t.steps[0].how != steps.COLLATED else t for t in mark.trails]  # fmt: skip
        return mark._replace(trails=tuple(trails))

    def _forward_results(self, site: Site, facts: Facts) -> list[Mark]:
        """A gradient that a custom function's `backward` receives has the traits of `forward`'s result."""
        if site.place.function != "backward":
            return []
        results = [
            other
            for other in site.source.sites
            if other.flags & plan.RETURNED and other.place.function == "forward"
        ]
        nearest = min(results, key=lambda other: abs(other.scope - site.scope), default=None)
        return [mark for mark in nearest.marks if mark.shape == facts.shape] if nearest else []

    def _parents(self, site: Site, returned: Site | None) -> list[Mark]:
        if site.form == plan.TARGET:
            source = site.takes_from
            found = list(source.marks) if source is not None else []
            return found or (list(returned.marks) if returned else [])
        operands: Sequence[Site] = site.operands
        if site.form == plan.SUBSCRIPT:
            operands = operands[:1]
        elif site.form == plan.CHOICE:
            operands = [max(operands, key=lambda operand: operand.time)] if operands else []
        parents = [mark for operand in operands if operand.sort != values.MODEL for mark in operand.marks]
        # An array says more than a scalar that is combined with it, and data more than weights.
        parents.sort(key=lambda mark: not mark.shape)
        parents += [
            mark._replace(traits=mark.traits._replace(container="", grad=""))
            for operand in operands
            if operand.sort == values.MODEL
            for mark in operand.marks
        ]
        if returned is not None:
            parents[:0] = [*returned.marks, *(returned.memory or {}).values()]
        return parents

    def _only_hands_on(self, site: Site, inside: bool) -> bool:
        """Whether this expression cannot have made the value, but only took it out of something."""
        if site.form == plan.SUBSCRIPT:
            return bool(site.operands) and site.operands[0].sort in (values.SEQUENCE, values.MAPPING)
        return site.form in (plan.TARGET, plan.CHOICE) or (inside and site.form == plan.DISPLAY)

    def _calls_model(self, site: Site) -> bool:
        return (
            bool(site.operands)
            and site.operands[0].sort == values.MODEL
            and site.name not in MODEL_CONVERSIONS
        )

    def _mark_model(self, site: Site, model: Any) -> tuple[Mark, ...]:
        """A model's marks are those of its state, one for each dtype and device."""
        if site.role == plan.RECEIVER and site.parent is not None:
            layers = object.__getattribute__(model, "__dict__").get("_modules")
            layer = layers.get(site.parent.name) if type(layers) is dict else None
            model = model if layer is None else layer
        known = self.tags.all_of(model)
        converts = site.form == plan.CALL and site.name in MODEL_CONVERSIONS
        if site.form != plan.CALL or (known and not converts):
            return tuple(mark for mark in reversed(known) if mark.traits.dtype)
        if not known:
            self.tags.put(model, born(Facts(Traits("model")), site.place, steps.PARAMETER))
        distinct: dict[Traits, Mark] = {}
        for name, tensor in values.state_of(model):
            for facts in facts_of(tensor):
                mark = self.tags.get(tensor, facts.traits)
                if mark is None:
                    mark = self._mark_state(site, facts, self._state_before.get(name), tensor, converts)
                    self.tags.put(tensor, mark)
                distinct.setdefault(mark.traits, mark)
        self._state_before = {}
        for mark in distinct.values():
            self.tags.put(model, mark)
            if mark.traits.dtype.startswith(("float", "bfloat", "complex")):
                self.model_dtypes[mark.traits.dtype] += 1
                if converts and site.flags & plan.NAMES_DTYPE:
                    self.model_conversions[mark.traits.dtype] = site.place
            if converts and mark.traits.device != "cpu":
                self.model_conversions[mark.traits.device] = site.place
        return tuple(distinct.values())

    def _mark_state(self, site: Site, facts: Facts, before: Mark | None, tensor: Any, converts: bool) -> Mark:
        if converts:
            return derive(facts, site.place, [before] if before else [], how=steps.MODEL_CONVERTED)
        mark = derive(facts, site.place, self.tags.all_of(tensor), how=steps.PARAMETER)
        if site.flags & plan.NAMES_DTYPE:
            self.model_conversions[facts.traits.dtype] = site.place
        return mark


def _merges_columns(value: Any, traits: Traits, parents: Sequence[Mark]) -> bool:
    """A row or a matrix out of a DataFrame of several dtypes gets its one dtype here."""
    frames = [mark for mark in parents if mark.traits.container == _DATA_FRAME]
    if traits.container == _DATA_FRAME or len({mark.traits.dtype for mark in frames}) < 2:
        return False
    if traits.container == "pandas.Series":
        return type(value.name) is not str
    return traits[CONTAINER] == "numpy.ndarray"
