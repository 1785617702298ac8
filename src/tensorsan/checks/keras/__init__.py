"""Keras, on any backend: its own errors, and the conversion of a model's inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorsan.checks.inspector import Inspector
from tensorsan.checks.silent import silent_of
from tensorsan.patching import Patches

if TYPE_CHECKING:
    from tensorsan.checks.faults import Fault
    from tensorsan.checks.scene import Scene


def install(keras: Any, inspector: Inspector, patches: Patches) -> None:
    def explain(error: BaseException, scene: Scene) -> Fault | None:
        from tensorsan.checks.keras import errors

        return errors.explain(error, scene)

    inspector.explainers.append(explain)
    silent_of(inspector).add_rule("keras.inputs.check_inputs")
