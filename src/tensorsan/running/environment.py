"""The variables by which a run reaches every Python process that the program starts."""

from __future__ import annotations

import os

from tensorsan import cache

VARIABLE = "TENSORSAN_RUN"
_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
_SEPARATOR = "\x1f"


class Orders:
    """What a watched process needs to know. Not JSON, whose import would slow every start."""

    def __init__(
        self, journal: str, root: str, repairs: bool, include: tuple[str, ...], simulate: str, gpus: int
    ) -> None:
        self.journal, self.root, self.repairs = journal, root, repairs
        self.include, self.simulate, self.gpus = include, simulate, gpus

    def variables(self) -> dict[str, str]:
        """To be added to the environment of a process that is to be watched."""
        fields = (
            self.journal,
            self.root,
            "repair" * self.repairs,
            self.simulate,
            str(self.gpus),
            *self.include,
        )
        return {
            VARIABLE: _SEPARATOR.join(fields),
            "PYTHONPATH": os.pathsep.join(filter(None, (_BOOT, os.environ.get("PYTHONPATH")))),
            cache.CACHE_VARIABLE: cache.cache_root(),
        }

    @classmethod
    def received(cls) -> Orders:
        journal, root, repairs, simulate, gpus, *include = os.environ[VARIABLE].split(_SEPARATOR)
        return cls(journal, root, bool(repairs), tuple(include), simulate, int(gpus))
