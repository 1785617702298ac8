"""`tensorsan run`."""

from __future__ import annotations

import os
import signal
import sys

from tensorsan.findings import Report
from tensorsan.kinds import ERROR
from tensorsan.reports import ReportError, files, github, terminal
from tensorsan.running import options as shared
from tensorsan.running.runs import ProgramError, run
from tensorsan.settings import SettingsError

WRONG_CALL = 2


def main(argv: list[str]) -> int:
    parser = shared.program_parser(
        "run", "Run a program unchanged, and report its dtype, device and container faults."
    )
    parser.add_argument(
        "--stop", action="store_true", default=None, help="no repair: explain the first error"
    )
    try:
        options, command, settings = shared.parse(parser, argv)
        for path in options.report:
            files.check_writable(path)
        report = run(command, settings)
    except (ProgramError, ReportError, SettingsError) as error:
        print(f"tensorsan: {error}", file=sys.stderr)
        return WRONG_CALL

    code = exit_code(report, strict=settings.strict)
    for path in options.report:
        try:
            files.write(report, path)
        except ReportError as error:
            report.notices.append(str(error))
            code = code or WRONG_CALL
    # A failure of another kind looks exactly as under Python.
    if report.findings or report.notices or not report.exit_code:
        terminal.show(report, sys.stderr)
    github.annotate(report, sys.stderr)
    if code < 0:
        _die_as_the_program_did(-code)
    return code


def exit_code(report: Report, *, strict: bool) -> int:
    failed = any(strict or finding.severity == ERROR for finding in report.findings)
    return report.exit_code or int(failed)


def _die_as_the_program_did(number: int) -> None:
    """A shell stops its loop at Ctrl-C only if the command died of the signal."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Ours would overwrite the program's core file.
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
