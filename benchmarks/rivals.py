"""Other ways to see a program's dtypes and devices. Each takes a step and its model, and returns a step."""

import sys
import types


def torchsnooper(step, model):
    """Logs the step and the model's own methods, to nowhere."""
    # It reads its version from a module that setuptools no longer has.
    version = types.SimpleNamespace(version="")
    stand_in = types.SimpleNamespace(get_distribution=lambda _: version, DistributionNotFound=LookupError)
    sys.modules.setdefault("pkg_resources", stand_in)
    import torchsnooper

    snoop = torchsnooper.snoop(lambda line: None, color=False)
    for kind, name in _own_methods(model):
        setattr(kind, name, snoop(getattr(kind, name)))
    return snoop(step)


def debug_mode(step, model):
    from torch.utils._debug_mode import DebugMode

    def recorded():
        with DebugMode():
            return step()

    return recorded


def jaxtyping(step, model):
    """Checks what goes into and comes out of the model's own methods, and nothing between."""
    import torch
    from beartype import beartype
    from jaxtyping import Float32, Real, jaxtyped

    signatures = {
        "forward": {"x": Real[torch.Tensor, "batch *rest"], "return": Float32[torch.Tensor, "batch ..."]},
        "__getitem__": {"index": int, "return": tuple[Float32[torch.Tensor, "width"], int]},  # noqa: F821
    }
    for kind, name in _own_methods(model):
        getattr(kind, name).__annotations__ = signatures[name]
        setattr(kind, name, jaxtyped(typechecker=beartype)(getattr(kind, name)))
    return step


def _own_methods(model):
    kinds = {type(part) for part in (model.modules() if hasattr(model, "modules") else [model])}
    own = [kind for kind in kinds if kind.__module__ == "__main__"]
    return [(kind, name) for kind in own for name in ("forward", "__getitem__") if name in vars(kind)]


TOOLS = {"torchsnooper": torchsnooper, "debug_mode": debug_mode, "jaxtyping": jaxtyping}
