"""Start a program as Python would, follow its processes, and collect their findings."""
