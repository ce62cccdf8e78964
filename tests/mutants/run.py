#!/usr/bin/env python3
"""Takes one mechanism at a time out of a copy of src/, and checks that its unit test then fails.

The tables are the *.mutants files beside this one. An entry reads:

    [what the mechanism does]
    file: driver/poll.c
    test: the_test_that_must_fail
    - text to replace, which must occur exactly once
    + what replaces it; with no such line, nothing

Several - or + lines in a row are consecutive lines of source. Indentation does not count.
"""

import argparse
import re
import resource
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parent.parent
TIME_LIMIT_S = 5
KILLED = "killed"


@dataclass
class Mutant:
    behaviour: str
    file: str = ""
    test: str = ""
    old: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)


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
    """A copy of the project, with the unit tests built."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.build_folder = folder / "build"
        self.passes_unchanged: dict[str, bool] = {}
        for part in ("src", "tests/unit"):
            shutil.copytree(PROJECT / part, folder / part)
        for part in ("CMakeLists.txt", "tests/CMakeLists.txt"):
            shutil.copy(PROJECT / part, folder / part)
        generator = ["-G", "Ninja"] if shutil.which("ninja") else []
        # Warnings are off, since a mutant may leave a variable unused.
        subprocess.run(
            ["cmake", "-S", folder, "-B", self.build_folder, *generator, "-DSHADOWNIC_TESTS=ON",
             "-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_C_FLAGS_DEBUG=-O0 -w"],
            check=True, stdout=subprocess.DEVNULL)
        if not self.build():
            sys.exit("The unit tests do not build")
        self.unchanged = Path(shutil.copy(self.program, folder / "unchanged"))

    @property
    def program(self) -> Path:
        return self.build_folder / "bin/unit_test"

    def build(self) -> bool:
        result = subprocess.run(["cmake", "--build", self.build_folder, "--target", "unit_test"],
                                stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if result.returncode:
            print(result.stdout, file=sys.stderr)
        return result.returncode == 0

    def judge(self, mutant: Mutant) -> str:
        """Returns KILLED, or what went wrong."""
        path = self.folder / "src" / mutant.file
        source = path.read_text() if path.is_file() else ""
        pattern = r"\s+".join(re.escape(line) for line in mutant.old)
        mutated, matches = re.subn(pattern, lambda _: "\n".join(mutant.new), source)
        if matches != 1:
            return f"STALE: its text occurs {matches} times in {mutant.file}"
        if mutant.test not in self.passes_unchanged:
            self.passes_unchanged[mutant.test] = passes(self.unchanged, mutant.test)
        if not self.passes_unchanged[mutant.test]:
            return f"STALE: {mutant.test} is missing, or fails with no mutant"
        path.write_text(mutated)
        try:
            if not self.build():
                return "STALE: it does not build"
            return f"SURVIVED {mutant.test}" if passes(self.program, mutant.test) else KILLED
        finally:
            path.write_text(source)


def passes(program: Path, test: str) -> bool:
    try:
        result = subprocess.run([program, test], capture_output=True, timeout=TIME_LIMIT_S)
    except subprocess.TimeoutExpired:
        return False
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("only", nargs="?", default="",
                        help="a regular expression that the behaviour or its test must match")
    only = re.compile(parser.parse_args().only)
    mutants = [mutant for table in sorted(HERE.glob("*.mutants")) for mutant in read_table(table)
               if only.search(mutant.behaviour) or only.search(mutant.test)]
    if not mutants:
        sys.exit("No mutant matches")
    # Most tests fail by aborting.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    killed = 0
    with tempfile.TemporaryDirectory(prefix="shadownic-mutants-") as folder:
        workshop = Workshop(Path(folder))
        for mutant in mutants:
            verdict = workshop.judge(mutant)
            killed += verdict == KILLED
            print(f"{mutant.behaviour}: {verdict}", flush=True)
    print(f"{killed} of {len(mutants)} mutants were killed")
    return 0 if killed == len(mutants) else 1


if __name__ == "__main__":
    sys.exit(main())
