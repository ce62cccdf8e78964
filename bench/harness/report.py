"""Taking the samples, and printing them as Markdown."""

import math
import operator
import os
import platform
import re
import statistics
import sys
from pathlib import Path

from harness.process import Failure
from harness.rows import TARGETS, Row
from harness.tools import Tools

RELATIONS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge}

# The samples of each selected row. A row that failed has none.
Results = dict[str, list[float]]


def take_samples(tools: Tools, rows: list[Row], repetitions: int) -> Results:
    results: Results = {row.name: [] for row in rows}
    working = list(rows)
    for repetition in range(repetitions):
        print(f"Repetition {repetition + 1} of {repetitions}", file=sys.stderr)
        for row in list(working):
            try:
                results[row.name].append(row.sample(tools))
            except Failure as failure:
                print(f"{row.name} failed: {failure}", file=sys.stderr)
                results[row.name].clear()
                working.remove(row)
    return results


def three_digits(value: float) -> str:
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value)))}f}"


def print_hardware(tools: Tools, repetitions: int) -> None:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    print(
        f"{model[1] if model else 'Unnamed CPU'} ({platform.machine()}), {os.cpu_count()} CPUs, "
        f"{memory_gib:.0f} GiB, Linux {platform.release()}.\n"
        f"Clients on CPU {tools.cpu}, servers on CPU {tools.server_cpu}. "
        f"Repetitions: {repetitions}. Load average at the start: {os.getloadavg()[0]:.2f}.",
        flush=True,
    )


def print_figures(rows: list[Row], results: Results) -> None:
    print("\n| Row | Measure | Median | Unit | Range |\n|---|---|--:|---|---|")
    for row in rows:
        median, spread = "failed", ""
        if samples := results[row.name]:
            median = three_digits(statistics.median(samples))
            spread = f"{three_digits(min(samples))} to {three_digits(max(samples))}"
        print(f"| {row.name} | {row.measure} | {median} | {row.unit} | {spread} |")


def print_targets(rows: list[Row], results: Results) -> None:
    units = {row.name: row.unit for row in rows}
    lines = []
    for target in TARGETS:
        names = [target.row, target.baseline] if target.baseline else [target.row]
        if not all(name in results for name in names):
            continue
        unit = "" if target.baseline else f" {units[target.row]}"
        measured, result = "", "failed"
        if all(results[name] for name in names):
            value = statistics.median(results[target.row])
            if target.baseline:
                value /= statistics.median(results[target.baseline])
            measured = three_digits(value) + unit
            result = "met" if RELATIONS[target.relation](value, target.limit) else "missed"
        limit = f"{target.relation} {target.limit:g}{unit}"
        lines.append(f"| {' / '.join(names)} | {limit} | {measured} | {result} |")
    if lines:
        print("\n| Rows | Target | Measured | Result |\n|---|---|--:|---|", *lines, sep="\n")
