"""Check the conversions that the rules find, report each once, and count it after that."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensorsan import kinds
from tensorsan.arrays import adapter_for
from tensorsan.arrays.dtypes import itemsize
from tensorsan.arrays.losses import Loss
from tensorsan.checks.faults import Fault
from tensorsan.checks.inspector import Inspector
from tensorsan.checks.scene import Scene, Suspect
from tensorsan.checks.silent import LARGE, causes, changes
from tensorsan.checks.silent.causes import Cause
from tensorsan.checks.words import size
from tensorsan.findings import ChangedValues, Cost, Wanted
from tensorsan.journal import Entry
from tensorsan.origins import plan, values
from tensorsan.origins.marks import DTYPE, MADE, Facts, Traits, born
from tensorsan.origins.probes import Site

FIRST_CHECKS = 32  # of one conversion's values; after that, four in each doubling of its count
MOST_EXTRA_RUNS = 1200
REPEATED = 3  # copies, from which it is no longer the one conversion that the data needs
MOST_CHEAP_STRIKES = 5000  # Counting keeps a statement awake, which a loop over scalars would feel.


@dataclass
class Conversion:
    """`value` is converted to `target`, and the program does not say so."""

    operation: str  # "indexed assignment"
    value: Any
    target: str
    site: Site | None = None  # the user's operation, if a probe saw it
    data: Site | None = None  # the operand that passes `value` in
    decider: Any = None  # what has the dtype `target`: an operand's site, or a value
    decider_name: str = ""
    key: object = None  # tells this conversion from others, where `site` and `data` do not

    @property
    def identity(self) -> tuple[object, ...]:
        return self.site, self.data, self.key, self.target


class _Same:
    """Equal only for the very same object, which it keeps so that its id is not reused."""

    def __init__(self, held: object) -> None:
        self._held = held

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other._held is self._held


class Ledger:
    def __init__(self, inspector: Inspector) -> None:
        self.inspector = inspector
        self.pending: dict[Site, Any] = {}  # plain data that a rule keeps until the operation's result
        self._entries: dict[object, Entry | None] = {}
        self._turns: Counter[object] = Counter()
        self._copies: dict[object, tuple[int, object]] = {}
        self._extra_runs: Counter[Site | None] = Counter()

    def check_values(
        self, conversion: Conversion, cause: Cause, matters: Callable[[Any, Loss], bool] | None = None
    ) -> bool:
        """Report a lossy cast if values change, and say whether this conversion is known to be one."""
        key, site = (kinds.LOSSY_CAST, *conversion.identity), conversion.site
        source = changes.dtype_of(conversion.value)
        is_list = type(conversion.value) in (list, tuple, range)
        if not is_list and not changes.may_change(source, conversion.target):
            return False
        self._turns[key] += 1
        turn = self._turns[key]
        if key in self._entries:
            # Its values are read as long as that is cheap, so that the count is of real losses.
            if not _is_due(turn) or changes.loss_of(conversion.value, conversion.target):
                self._strike(key, site if turn < MOST_CHEAP_STRIKES else None)
            elif site is not None and turn < MOST_CHEAP_STRIKES:
                site.statement.wake()
            return True
        if site is not None:
            site.statement.sample()  # Values that are fine now may not be at step 900.
        elif not _is_due(turn):
            return False
        loss = changes.loss_of(conversion.value, conversion.target)
        if loss is None or (matters is not None and not matters(conversion.value, loss)):
            return False
        self.report_loss(conversion, cause, loss)
        return True

    def linger(self, site: Site) -> None:
        """Keep a statement awake for longer than the rest, within a budget for it and for the process."""
        if self._extra_runs[site] < MOST_EXTRA_RUNS and self._extra_runs[None] < 2 * MOST_EXTRA_RUNS:
            self._extra_runs.update((site, None))
            site.statement.wake(2)

    def check_input(self, conversion: Conversion, *, counts: bool = True) -> None:
        """For data that takes the dtype which a model declares for its input."""
        if not self.check_values(conversion, causes.NARROW_PLACEHOLDER) and counts:
            widens = itemsize(conversion.target) > itemsize(changes.dtype_of(conversion.value))
            self.count_copy(conversion, causes.FEED_WIDENS if widens else causes.FEED_NARROWS)

    def report_loss(self, conversion: Conversion, cause: Cause, loss: Loss, source: str = "") -> None:
        source, target = source or changes.dtype_of(conversion.value), conversion.target

        def describe(scene: Scene) -> Fault:
            want = changes.holding_dtype(source, target, loss)
            what = f"{source} to {target}" if source else f"to {target}"
            message = f"{conversion.operation} converts {what}, and {loss.before} becomes {loss.after}"
            fault = self._fault(scene, kinds.LOSSY_CAST, conversion, cause, message, want)
            fault.changed_values = ChangedValues(loss.before, loss.after, loss.changed, loss.checked)
            return fault

        self.report((kinds.LOSSY_CAST, *conversion.identity), conversion.site, describe)

    def count_copy(self, conversion: Conversion, cause: Cause, *, same_array: bool = False) -> None:
        """A copy of the whole value. With `same_array`, only converting one array again and again counts."""
        value, target, site = conversion.value, conversion.target, conversion.site
        adapter = adapter_for(value)
        if adapter is None or (source := adapter.dtype(value)) == target:
            return
        allocated = itemsize(target)
        for length in adapter.shape(value):
            allocated *= max(length, 0)
        if allocated < LARGE or not adapter.concrete(value):
            return
        key = (kinds.HIDDEN_COPY, *conversion.identity)
        if key in self._entries:
            self._strike(key, site)
            return
        memory = self._memory_of(value) if same_array else None
        count, last = self._copies.get(key, (0, None))
        count = count + 1 if memory == last else 1
        self._copies[key] = count, memory
        if count < REPEATED:
            return

        def describe(scene: Scene) -> Fault:
            message = f"{conversion.operation} copies {source} data to {target} each time"
            message += f", allocating {size(allocated)}"
            fault = self._fault(
                scene, kinds.HIDDEN_COPY, conversion, cause, message, target if cause.blames_data else source
            )
            is_intact = changes.loss_of(value, target) is None
            fault.cost = Cost(adapter.nbytes(value), allocated, is_intact)
            if is_intact and itemsize(target) < itemsize(source) and "float" in source:
                fault.notes.append(
                    f"The values are rounded to {target}'s precision, and none is out of its range."
                )
            return fault

        self.report(key, site, describe, times=count)

    def report(
        self, key: object, site: Site | None, describe: Callable[[Scene], Fault], times: int = 1
    ) -> None:
        if key in self._entries:
            self._strike(key, site)
            return
        scene = self.inspector.scene()
        fault = describe(scene)
        if site is not None:
            del scene.user_frames[:1]  # It stands at an operand of `site`, and is no caller.
        if site is not None:
            fault.at = site.place if site.place.line == site.place.end_line else _running_line(scene, site)
            site.statement.wake()
        entry = self._entries[key] = self.inspector.recorder.record(fault, scene)
        if entry and times > 1:
            entry.strike(times - 1)

    def _strike(self, key: object, site: Site | None) -> None:
        if entry := self._entries[key]:
            entry.strike()
            if site is not None:
                site.statement.wake()  # To count the next time too.

    def _memory_of(self, value: Any) -> object:
        """Its tag and its address. The one is shared by all slices, the other reused by the next array."""
        base = getattr(value, "base", None) if type(value).__module__ == "numpy" else None
        marks = self.inspector.tracker.tags.all_of(value if base is None else base)
        if type(value).__name__ in ("Tensor", "ndarray"):
            address = value.data_ptr() if hasattr(value, "data_ptr") else value.ctypes.data
        else:
            address = id(value)
        return (_Same(marks[0]), address) if marks else object()

    def _fault(
        self, scene: Scene, kind: str, conversion: Conversion, cause: Cause, message: str, want: str
    ) -> Fault:
        data = suspect_for(scene, conversion.data, conversion.value, "the data")
        decider, other = conversion.decider, None
        if isinstance(decider, Site):
            other = suspect_for(scene, decider, None, conversion.decider_name, conversion.target)
        elif decider is not None:
            other = suspect_for(scene, None, decider, conversion.decider_name)
        offending, second = (data, other) if cause.blames_data or other is None else (other, data)
        fault = Fault(kind, cause.name, message, DTYPE, offending, second, Wanted(dtype=want))
        fault.help = cause.help.format(source=data.traits.dtype, target=conversion.target, want=want)
        if offending.traits.container == "int" and second and (step := second.mark.trails[DTYPE].origin):
            fault.origin = step.place  # A Python int has no dtype to choose; the array's was a choice.
        if cause.role and other is not None and (step := other.mark.trails[DTYPE].origin) and step.place:
            fault.related[cause.role] = step.place
        return fault


def suspect_for(scene: Scene, site: Site | None, value: Any, name: str, dtype: str = "") -> Suspect:
    """An operand by the expression that passes it in, by its value, or by both."""
    from tensorsan.checks.deduction import quoted

    tags = scene.tracker.tags
    mark = tags.current(value) if value is not None else None
    site = site or _latest_site_of(scene, value)
    if site is not None:
        dtype = dtype or changes.dtype_of(value)
        alike = (one for one in site.marks if one.traits.dtype == dtype)
        mark = mark or next(alike, None) or next(iter(site.marks), None)
        if site.form == plan.LITERAL or (
            site.sort == values.NUMBER and mark and mark.traits.container == "int"
        ):
            kind = values.class_name(site.constant) if site.form == plan.LITERAL else "int"
            mark = born(Facts(Traits(kind)), site.place, MADE, known=site.form == plan.LITERAL)
    mark = mark or scene.mark_of(value, DTYPE)
    if not mark.traits.dtype and (dtype := dtype or changes.dtype_of(value)):
        mark = mark._replace(traits=mark.traits._replace(dtype=dtype))
    return Suspect(
        mark, (quoted(site) if site else "") or name or "a value", place=site.place if site else None
    )


def _is_due(turn: int) -> bool:
    return turn <= FIRST_CHECKS or turn % (1 << (turn.bit_length() - 3)) == 0


def _latest_site_of(scene: Scene, value: Any) -> Site | None:
    if not scene.user_frames or adapter_for(value) is None:
        return None
    source = scene.tracker.sources[scene.user_frames[0].live.f_code.co_filename]
    traits = [facts.traits for facts in values.facts_of(value)]
    seen = [
        site
        for site in source.sites
        if site.identity == id(value) and site.marks and site.marks[0].traits in traits
    ]
    return max(seen, key=lambda site: site.time, default=None)


def _running_line(scene: Scene, site: Site) -> Any:
    """A method call over several lines runs on the line of its name, as a traceback would say."""
    receiver = site.operand(plan.RECEIVER)
    if receiver is None or receiver.place.end_line == site.place.line:
        return site.place
    lines = range(receiver.place.end_line, site.place.end_line + 1)
    line = next((number for number in lines if f".{site.name}" in site.source.line(number)), site.place.line)
    return site.place._replace(line=line, column=-1, end_line=line, end_column=-1)
