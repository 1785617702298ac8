"""Run the program in a process of its own, so that its findings outlive whatever ends it."""

from __future__ import annotations

import contextlib
import os
import select
import signal
import subprocess
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import IO, Any

GRACE_SECONDS = 3  # between asking a program that has run out of time to end, and killing it
WITNESS_SECONDS = 0.5  # within which the witness and we get the same signal, even on a busy machine
_RELAYED = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
    if hasattr(signal, name)
]


def supervise(
    arguments: Sequence[str],
    environment: dict[str, str],
    *,
    timeout: float | None = None,
    folder: str | None = None,
    output: IO[Any] | int | None = None,
    meanwhile: Callable[[], None] | None = None,
) -> tuple[int, bool]:
    """Run `python *arguments`. Returns its exit code, negative for a signal, and whether time ran out.

    With `output`, the program writes both its streams there and reads no input. `meanwhile` is called
    once the program has started.
    """
    options = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    options = [word for option in options for word in _ISOLATING.get(option, [option])]
    # A program that is ended from outside would lose what it has printed but not flushed.
    if timeout is not None or getattr(sys.stdout, "write_through", False):
        options.append("-u")
    streams: dict[str, Any] = (
        {} if output is None else {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
    )
    relay, started = _Relay(), time.monotonic()
    with relay.installed():
        command = [sys.executable, *options, *arguments]
        program = subprocess.Popen(command, env=environment, cwd=folder, close_fds=False, **streams)
        relay.follow(program)
        if meanwhile is not None:
            meanwhile()
        try:
            return program.wait(None if timeout is None else started + timeout - time.monotonic()), False
        except subprocess.TimeoutExpired:
            _end(program)
            return 0, True


# These flags would keep the program's Python from seeing PYTHONPATH, by which it is watched.
_ISOLATING = {"-E": [], "-I": ["-s"]}


def _end(program: subprocess.Popen[bytes]) -> None:
    family = _descendants(program.pid)
    # The program goes first, or it would report the death of its workers.
    program.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        program.wait(GRACE_SECONDS)
    program.kill()
    program.wait()
    for pid in family:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGTERM)
    deadline = time.monotonic() + GRACE_SECONDS
    while (family := [pid for pid in family if pid in _parents()]) and time.monotonic() < deadline:
        time.sleep(0.05)
    for pid in family:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def _descendants(ancestor: int) -> list[int]:
    parents = _parents()
    family = [ancestor]
    for member in family:
        family += [pid for pid, parent in parents.items() if parent == member]
    return family[1:]


def _parents() -> dict[int, int]:
    """Each live process's parent."""
    rows = []
    if os.path.exists("/proc/self/stat"):
        for name in filter(str.isdecimal, os.listdir("/proc")):
            with contextlib.suppress(OSError), open(f"/proc/{name}/stat", errors="replace") as file:
                rows.append([name, *file.read().rpartition(")")[2].split()[:2]])
    else:
        with contextlib.suppress(OSError):
            listing = subprocess.run(["ps", "-A", "-o", "pid=,state=,ppid="], capture_output=True, text=True)
            rows = [line.split() for line in listing.stdout.splitlines()]
    return {int(row[0]): int(row[2]) for row in rows if len(row) == 3 and not row[1].startswith("Z")}


class _Relay:
    """Passes signals on, so that the program gets each one once.

    Ctrl-C and a cluster's SIGTERM reach the whole process group; a second copy from us could interrupt
    the saving of a checkpoint. So a witness process sits in the group, and we pass on only what it did
    not get. If we are killed outright, the witness kills the program.
    """

    def __init__(self) -> None:
        self._program: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []
        self._witness = 0
        self._last_heard: dict[int, float] = {}  # by signal
        self._heard = self._lifeline = -1

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        previous = {}
        with contextlib.suppress(ValueError):  # Not the main thread.
            # One that is ignored, as under nohup, stays ignored for the program.
            handled = [number for number in _RELAYED if signal.getsignal(number) != signal.SIG_IGN]
            previous = {number: signal.signal(number, self._on_signal) for number in handled}
        try:
            yield
        finally:
            if self._witness:
                os.kill(self._witness, signal.SIGKILL)
                os.waitpid(self._witness, 0)
                os.close(self._heard)
                os.close(self._lifeline)
            for number, handler in previous.items():
                signal.signal(number, handler)

    def follow(self, program: subprocess.Popen[bytes]) -> None:
        if hasattr(os, "fork"):
            with contextlib.suppress(OSError):
                self._start_witness(program.pid)
        self._program = program
        for number in self._early:
            program.send_signal(number)

    def _start_witness(self, program: int) -> None:
        self._heard, tell = os.pipe()
        held, self._lifeline = os.pipe()
        self._witness = os.fork()
        if self._witness == 0:
            try:
                for number in _RELAYED:
                    signal.signal(
                        number, lambda number, _: os.write(tell, b"%3d %20f" % (number, time.time()))
                    )
                for descriptor in (0, 1, 2, self._lifeline):
                    with contextlib.suppress(OSError):
                        os.close(descriptor)
                os.read(held, 1)
                os.kill(program, signal.SIGKILL)
            finally:
                os._exit(0)
        os.close(tell)
        os.close(held)

    def _on_signal(self, number: int, _: object) -> None:
        if self._program is None:
            self._early.append(number)
        elif sys.platform != "win32" and not self._reached(self._program, number):
            self._program.send_signal(number)

    def _reached(self, program: subprocess.Popen[bytes], number: int) -> bool:
        """Whether the signal went to our whole process group, and the program is in it."""
        now = time.time()
        while self._witness:
            # Signals that come in a burst merge, so the witness may have told of more than we got.
            is_heard = self._last_heard.get(number, 0) > now - WITNESS_SECONDS
            if not select.select([self._heard], [], [], 0 if is_heard else WITNESS_SECONDS)[0]:
                break
            if not (news := os.read(self._heard, 24).split()):
                break
            self._last_heard[int(news[0])] = float(news[1])
        try:
            is_member = os.getpgid(program.pid) == os.getpgrp()
        except OSError:
            return True  # It has ended.
        return is_member and self._last_heard.get(number, 0) > now - WITNESS_SECONDS
