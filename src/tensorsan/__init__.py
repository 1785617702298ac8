"""A sanitizer for tensor dtypes and devices, and a small library that prevents their faults."""

from tensorsan.version import __version__

__all__ = ["__version__"]
