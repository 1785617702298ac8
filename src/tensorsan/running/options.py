"""The options that `run` and `fix` share."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence

from tensorsan import settings as settings_file
from tensorsan.running.runs import check_script
from tensorsan.settings import SIMULATED, Settings


def program_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog=f"tensorsan {command}",
        usage="%(prog)s [options] (script.py | notebook.ipynb | -m module) [args]",
        description=description,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--simulate", choices=SIMULATED, help="give the program a simulated GPU")
    add("--gpus", type=int, metavar="N", help="how many simulated GPUs (default 1)")
    add(
        "--timeout", type=float, metavar="SECONDS", help="end the program after this long; that is no failure"
    )
    add("--strict", action="store_true", default=None, help="warnings fail the run too")
    add("--ignore", action="append", metavar="KIND", help="leave out findings of this kind; repeatable")
    add("--include", action="append", metavar="PACKAGE", help="treat an installed package as your own code")
    add("--report", action="append", default=[], metavar="PATH", help="also write .json, .sarif or .html")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    add("script", nargs=argparse.REMAINDER, help="the script, and then its own arguments")
    return parser


def parse(
    parser: argparse.ArgumentParser, argv: Sequence[str]
) -> tuple[argparse.Namespace, list[str], Settings]:
    """The options, the words that would follow `python`, and the settings. Raises for a wrong call."""
    ours, command = _split(parser, list(argv))
    options = parser.parse_args(ours)
    if not command or command == ["-m"]:
        parser.error("give a script, or -m and a module")
    if command[0] != "-m":
        check_script(command[0])
    names = ("simulate", "gpus", "timeout", "strict", "ignore", "include", "stop")
    start = os.getcwd() if command[0] in ("-m", "-") else os.path.dirname(os.path.abspath(command[0]))
    stored = settings_file.load(start)
    if stored == Settings():
        stored = settings_file.load(os.getcwd())
    return options, command, stored.with_flags({name: getattr(options, name, None) for name in names})


def _split(parser: argparse.ArgumentParser, argv: list[str]) -> tuple[list[str], list[str]]:
    """argparse would take a `--` or a look-alike option out of the program's own arguments."""
    takes_value = {
        name for action in parser._actions if action.nargs is None for name in action.option_strings
    }
    at = 0
    while (
        at < len(argv) and argv[at].startswith("-") and argv[at] not in ("-", "--") and argv[at][:2] != "-m"
    ):
        at += 2 if argv[at] in takes_value else 1
    ours, command = argv[:at], argv[at:]
    if command[:1] == ["--"]:
        command = [
            os.path.join(os.curdir, w) if at == 0 and w.startswith("-") else w
            for at, w in enumerate(command[1:])
        ]
    elif command and command[0].startswith("-m") and command[0] != "-m":
        command[:1] = ["-m", command[0][2:]]
    return ours, command
