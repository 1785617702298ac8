"""One run of a program under the sanitizer, from its command line to its report."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Sequence
from typing import IO, Any

from tensorsan import journal
from tensorsan.findings import Report
from tensorsan.running.environment import Orders
from tensorsan.running.supervisor import supervise
from tensorsan.settings import Settings, without_ignored


class ProgramError(Exception):
    """The program cannot be started. The message is for the user."""


def check_script(path: str) -> None:
    """Raise ProgramError unless Python could run this file or folder."""
    if os.path.isdir(path):
        if not os.path.isfile(os.path.join(path, "__main__.py")):
            raise ProgramError(f"{path} is a folder with no __main__.py")
    elif path != "-" and not os.path.exists(path):
        raise ProgramError(f"{path}: no such file")
    elif path != "-" and not os.access(path, os.R_OK):
        raise ProgramError(f"{path}: permission denied")


def run(
    command: Sequence[str],
    settings: Settings,
    *,
    folder: str | None = None,
    output: IO[Any] | int | None = None,
    environment: dict[str, str] | None = None,
) -> Report:
    """`command` is what would follow `python`. It runs in `folder`, which the report's paths start from."""
    root = os.path.realpath(folder or os.getcwd())
    try:
        scratch = tempfile.TemporaryDirectory(prefix="tensorsan-", ignore_cleanup_errors=True)
    except OSError as error:
        raise ProgramError(
            f"no temporary folder can be made for the findings ({error}); set TMPDIR"
        ) from None
    with scratch as journal_folder:
        orders = Orders(
            journal_folder, root, not settings.stop, settings.include, settings.simulate, settings.gpus
        )
        variables = {**os.environ, **orders.variables(), **(environment or {})}
        started = time.monotonic()
        code, timed_out = supervise(
            command, variables, timeout=settings.timeout, folder=folder, output=output
        )
        seconds = time.monotonic() - started
        findings, notices = journal.read(journal_folder)
    findings, comment_notices = without_ignored(findings, settings, folder=root)
    return Report(
        findings=list(findings),
        notices=[*notices, *comment_notices],
        command=tuple(command),
        simulate=settings.simulate,
        exit_code=code,
        timed_out=timed_out,
        seconds=round(seconds, 3),
    )
