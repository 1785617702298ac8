"""JAX: its errors are explained from the user's call, and 64-bit input is checked on its way in.

Nothing in JAX is patched, so a compiled step runs as it would.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorsan.checks.inspector import Inspector
from tensorsan.checks.silent import silent_of
from tensorsan.patching import Patches

if TYPE_CHECKING:
    from tensorsan.checks.faults import Fault
    from tensorsan.checks.scene import Scene


def install(jax: Any, inspector: Inspector, patches: Patches) -> None:
    def explain(error: BaseException, scene: Scene) -> Fault | None:
        from tensorsan.checks.jax import errors

        return errors.explain(error, scene)

    inspector.explainers.append(explain)
    silent_of(inspector).add_rule("jax.inputs.check_inputs")
