#!/usr/bin/env python3
"""Takes one mechanism at a time out of a copy of src/, and checks that its unit test then fails.

The tables are the *.mutants files beside this one. An entry reads:

    [what the mechanism does]
    file: driver/poll.c
    test: the_test_that_must_fail
    - text to replace, which must occur exactly once
    + what replaces it; with no such line, nothing

Several - or + lines in a row are consecutive lines of source. Indentation does not count.

With --simulator the table is simulator.sim, and the judge is the simulator. It prints how many seeds
each mutant survived, as a Markdown table.
"""

import argparse
import re
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parent.parent
TIME_LIMIT_S = 5
KILLED = "killed"
SEEDS_PER_TRIAL = 20000
TRIALS = 9


@dataclass
class Mutant:
    behaviour: str
    file: str = ""
    test: str = ""
    old: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)

    def apply(self, source: str) -> tuple[str, int]:
        """Returns the mutated source, and in how many places the text occurs."""
        pattern = r"\s+".join(re.escape(line) for line in self.old)
        return re.subn(pattern, lambda _: "\n".join(self.new), source)


def read_table(path: Path) -> list[Mutant]:
    mutants: list[Mutant] = []
    for number, line in enumerate(path.read_text().splitlines(), 1):
        key, _, value = line.partition(" ")
        if not line or key == "#":
            continue
        if line.startswith("[") and line.endswith("]"):
            mutants.append(Mutant(line[1:-1]))
        elif mutants and key == "file:":
            mutants[-1].file = value
        elif mutants and key == "test:":
            mutants[-1].test = value
        elif mutants and key in ("-", "+"):
            (mutants[-1].old if key == "-" else mutants[-1].new).append(value)
        else:
            sys.exit(f"{path}:{number}: not part of an entry: {line}")
    for mutant in mutants:
        if not (mutant.file and mutant.test and mutant.old):
            sys.exit(f"{path}: [{mutant.behaviour}] needs a file, a test and text to replace")
    return mutants


class Workshop:
    """A copy of the project, with one test program built."""

    def __init__(self, folder: Path, suite: str, target: str) -> None:
        self.target = target
        self.folder = folder
        self.build_folder = folder / "build"
        self.passes_unchanged: dict[str, bool] = {}
        for part in ("src", f"tests/{suite}"):
            shutil.copytree(PROJECT / part, folder / part)
        (folder / "tests/sim").mkdir(exist_ok=True)
        for part in ("tests/CMakeLists.txt", "tests/sim/link.c", "tests/sim/link.h"):
            shutil.copy(PROJECT / part, folder / part)
        for path in PROJECT.iterdir():
            if path.name not in ("src", "tests") and not path.name.startswith("build"):
                (folder / path.name).symlink_to(path)
        generator = ["-G", "Ninja"] if shutil.which("ninja") else []
        # Warnings are off, since a mutant may leave a variable unused.
        subprocess.run(
            ["cmake", "-S", folder, "-B", self.build_folder, *generator, "-DSHADOWNIC_TESTS=ON",
             "-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_C_FLAGS_DEBUG=-O0 -w"],
            check=True, stdout=subprocess.DEVNULL)
        if not self.build():
            sys.exit(f"{target} does not build")
        self.unchanged = Path(shutil.copy(self.program, folder / "unchanged"))

    @property
    def program(self) -> Path:
        return self.build_folder / "bin" / self.target

    def build(self) -> bool:
        result = subprocess.run(["cmake", "--build", self.build_folder, "--target", self.target],
                                stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if result.returncode:
            print(result.stdout, file=sys.stderr)
        return result.returncode == 0

    def try_out(self, mutant: Mutant, judge: Callable[[], str]) -> str:
        """Returns what `judge` says of the mutated program, or why there is none."""
        path = self.folder / "src" / mutant.file
        source = path.read_text() if path.is_file() else ""
        mutated, matches = mutant.apply(source)
        if matches != 1:
            return f"STALE: its text occurs {matches} times in {mutant.file}"
        path.write_text(mutated)
        try:
            return judge() if self.build() else "STALE: it does not build"
        finally:
            path.write_text(source)

    def judge(self, mutant: Mutant) -> str:
        """Returns KILLED, or what went wrong."""
        if mutant.test not in self.passes_unchanged:
            self.passes_unchanged[mutant.test] = passes(self.unchanged, mutant.test)
        if not self.passes_unchanged[mutant.test]:
            return f"STALE: {mutant.test} is missing, or fails with no mutant"
        return self.try_out(mutant, lambda: (
            f"SURVIVED {mutant.test}" if passes(self.program, mutant.test) else KILLED))

    def count_seeds(self) -> str:
        """Returns the cells of the simulator's row, or what went wrong."""
        counts: list[int] = []
        complaints: list[str] = []
        for first in range(1, TRIALS * SEEDS_PER_TRIAL, SEEDS_PER_TRIAL):
            seed, complaint = simulate(self.program, first, SEEDS_PER_TRIAL)
            if not seed:
                return f"SURVIVED {SEEDS_PER_TRIAL} seeds from {first}"
            if simulate(self.unchanged, seed, 1)[0]:
                return f"STALE: seed {seed} fails with no mutant"
            counts.append(seed - first + 1)
            complaints.append(re.sub(r"\d+", "N", complaint))
        return f"{statistics.median(counts)} | {max(counts)} | {statistics.mode(complaints)}"


def simulate(program: Path, first: int, count: int) -> tuple[int, str]:
    """Returns the first seed that fails, or 0, and what it says."""
    said = subprocess.run([program, "--first", str(first), "--seeds", str(count)],
                          capture_output=True, text=True).stderr
    failure = re.search(r"^Seed (\d+) failed", said, re.MULTILINE)
    return (int(failure[1]), said.splitlines()[0]) if failure else (0, "")


def passes(program: Path, test: str) -> bool:
    try:
        result = subprocess.run([program, test], capture_output=True, timeout=TIME_LIMIT_S)
    except subprocess.TimeoutExpired:
        return False
    return result.returncode == 0


def run_unit_tests(folder: Path, mutants: list[Mutant]) -> int:
    """Returns how many were killed."""
    workshop = Workshop(folder, "unit", "unit_test")
    killed = 0
    for mutant in mutants:
        verdict = workshop.judge(mutant)
        killed += verdict == KILLED
        print(f"{mutant.behaviour}: {verdict}", flush=True)
    return killed


def run_simulator(folder: Path, mutants: list[Mutant]) -> int:
    """Returns how many were killed."""
    workshop = Workshop(folder, "sim", "simulate")
    killed = 0
    print("| Mechanism taken out | Median | Most | Commonest complaint |\n|---|--:|--:|---|")
    for mutant in mutants:
        cells = workshop.try_out(mutant, workshop.count_seeds)
        killed += cells[0].isdigit()
        print(f"| {mutant.behaviour} | {cells} |", flush=True)
    return killed


def check_tables() -> int:
    """Returns the exit status."""
    stale = [f"{table}: the text of [{mutant.behaviour}] is not in {mutant.file} exactly once"
             for table in [*HERE.glob("*.mutants"), *HERE.glob("*.sim")]
             for mutant in read_table(table)
             if mutant.apply((PROJECT / "src" / mutant.file).read_text())[1] != 1]
    for line in stale:
        print(line, file=sys.stderr)
    return 1 if stale else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="?", default="",
                        help="a regular expression that the behaviour or its test must match")
    parser.add_argument("--simulator", action="store_true", help="try the simulator's table")
    parser.add_argument("--check", action="store_true",
                        help="only check that every entry still fits the source")
    options = parser.parse_args()
    if options.check:
        return check_tables()
    only = re.compile(options.only)
    tables = sorted(HERE.glob("*.sim" if options.simulator else "*.mutants"))
    mutants = [mutant for table in tables for mutant in read_table(table)
               if only.search(mutant.behaviour) or only.search(mutant.test)]
    if not mutants:
        sys.exit("No mutant matches")
    # Most tests fail by aborting.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with tempfile.TemporaryDirectory(prefix="shadownic-mutants-") as folder:
        killed = (run_simulator if options.simulator else run_unit_tests)(Path(folder), mutants)
    print(f"{killed} of {len(mutants)} mutants were killed")
    return 0 if killed == len(mutants) else 1


if __name__ == "__main__":
    sys.exit(main())
