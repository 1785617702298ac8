"""What the installed PyTorch says of its operators' kernels, even of those that it was built without."""

from __future__ import annotations

import collections
import re

_LINES = re.compile(
    r"\n(?:- func: (?P<func>[\w.]+)"
    r"|  device_check: (?P<unchecked>NoCheck)"
    r"|  structured_delegate: (?P<delegate>[\w.]+)"
    r"|  (?P<ufunc>ufunc_inner_loop):"
    r"|    (?P<keys>[A-Z][\w, ]*):)"
)


class Catalog:
    """Reads native_functions.yaml by its lines: a YAML parser takes longer than `import torch`."""

    def __init__(self, path: str) -> None:
        with open(path, encoding="utf-8") as file:
            text = file.read()
        self._checked: set[str] = set()
        self._kernels: dict[str, set[str]] = collections.defaultdict(set)
        delegates, name = {}, ""
        for function, unchecked, delegate, ufunc, keys in _LINES.findall(text):
            if function:
                name = function
                self._checked.add(name)
            elif unchecked:
                self._checked.discard(name)
            elif delegate:
                delegates[name] = delegate
            else:
                for key in ("CPU", "CUDA") if ufunc else keys.split(","):
                    self._kernels[key.strip()].add(name)
        for key in ("CUDA", "MPS"):
            kernels = self._kernels[key]
            kernels.update([name for name, delegate in delegates.items() if delegate in kernels])

    def has_generated_check(self, name: str) -> bool:
        """Whether PyTorch puts a check of all operands' devices in front of the operator's CUDA kernel."""
        return name in self._checked

    def with_kernel_for(self, key: str) -> set[str]:
        return self._kernels[key]
