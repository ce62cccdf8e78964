"""Running the programs that are measured, and reading their figures."""

import contextlib
import math
import os
import re
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

PORT = 18515
HOST = "127.0.0.1"
TIMEOUT_S = 20


class Failure(Exception):
    """A measurement gave no figure."""


class Process:
    """A pinned program in a process group of its own."""

    def __init__(self, command: list[str], cpu: int) -> None:
        self.command = command
        self.child = subprocess.Popen(
            ["taskset", "--cpu-list", str(cpu), *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
        )

    def stop(self) -> str:
        """Ends the program if it still runs, and returns all that it printed."""
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
        return "".join(self.child.communicate())

    def failure(self, what: str) -> Failure:
        return Failure(f"{shlex.join(self.command)} {what}:\n{self.stop()}")

    def output(self) -> str:
        """Waits for the program to succeed, and returns its standard output."""
        try:
            output: str = self.child.communicate(timeout=TIMEOUT_S)[0]
        except subprocess.TimeoutExpired:
            raise self.failure(f"took over {TIMEOUT_S} s") from None
        if self.child.returncode:
            raise self.failure(f"ended with status {self.child.returncode}")
        return output


def is_listening(pid: int) -> bool:
    """By TCP or UDP, in that process's network namespace."""
    listener = re.compile(rf":{PORT:04X} 0+:0000 0[A7] ")
    with contextlib.suppress(OSError):
        tables = Path(f"/proc/{pid}/net").glob("[tu][cd]p*")
        return any(listener.search(table.read_text()) for table in tables)
    return False


@contextlib.contextmanager
def serving(command: list[str], cpu: int) -> Iterator[Process]:
    server = Process(command, cpu)
    try:
        deadline = time.monotonic() + TIMEOUT_S
        while not is_listening(server.child.pid):
            if server.child.poll() is not None or time.monotonic() > deadline:
                raise server.failure("never listened")
            time.sleep(0.005)
        yield server
    finally:
        server.stop()


def figure(output: str, pattern: str = r"\A(\S+)\s*\Z") -> float:
    """The positive number in the pattern's first group."""
    match = re.search(pattern, output, re.MULTILINE)
    with contextlib.suppress(ValueError):
        if match and 0 < float(match[1]) < math.inf:
            return float(match[1])
    raise Failure(f"no figure in this output:\n{output}")
