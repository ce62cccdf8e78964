"""Latency and bandwidth against message size, drawn by gnuplot."""

import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from harness.process import Failure
from harness.report import take_samples
from harness.rows import MIB, Row
from harness.tools import Tools

SIZES = [8, 64, 512, 4096, 16384, 65536, 262144, MIB]
Curve = Callable[[Tools, int], float]

SCRIPT = """
set terminal svg size 1000,460 font "sans,12" background "white"
set multiplot layout 1,2
set logscale x 2
set logscale y
set grid
set key below Left reverse noenhanced maxrows 3
set style data linespoints
set xlabel "Message size"
set xrange [6:1.4e6]
set xtics ("8 B" 8, "64 B" 64, "512 B" 512, "4 KiB" 4096, "64 KiB" 65536, "1 MiB" 1048576)
set linetype 1 linecolor "#0072b2" linewidth 2 pointtype 7 pointsize 0.5
set linetype 2 linecolor "#009e73" linewidth 2 pointtype 9 pointsize 0.6
set linetype 3 linecolor "#56b4e9" linewidth 2 pointtype 5 pointsize 0.5
set linetype 4 linecolor "#d55e00" linewidth 2 pointtype 6 pointsize 0.5 dashtype 2
set linetype 5 linecolor "#666666" linewidth 2 pointtype 4 pointsize 0.5 dashtype 3
set ylabel "Latency (us)"
plot for [i=2:6] $latency using 1:i title columnhead
set ylabel "Bandwidth (Gb/s)"
plot for [i=2:6] $bandwidth using 1:i title columnhead
"""


def count_for(size: int, most: int) -> int:
    return min(most, 256 * MIB // size)


def latency_of(test: str) -> Curve:
    return lambda tools, size: tools.perftest_us(test, count_for(size, 2_000), size)


def bandwidth_of(test: str) -> Curve:
    return lambda tools, size: tools.perftest_mps(test, size, count_for(size, 200_000)) * size / 125


PANELS: dict[str, dict[str, Curve]] = {
    "latency": {
        **{test: latency_of(test) for test in ("ib_send_lat", "ib_write_lat", "ib_read_lat")},
        "UCX tag_lat": lambda tools, size: tools.ucx_us(count_for(size, 2_000), size),
        "TCP": Tools.tcp_us,
    },
    "bandwidth": {
        **{test: bandwidth_of(test) for test in ("ib_send_bw", "ib_write_bw", "ib_read_bw")},
        "UCX tag_bw": lambda tools, size: tools.ucx_mps(size, count_for(size, 200_000)) * size / 125,
        "TCP": Tools.tcp_gbps,
    },
}


def medians_at(tools: Tools, repetitions: int, curves: dict[str, Curve], size: int) -> list[float]:
    def row_of(name: str) -> Row:
        return Row(name, name, "", lambda tools: curves[name](tools, size))

    results = take_samples(tools, [row_of(name) for name in curves], repetitions)
    if not all(results.values()):
        raise Failure(f"a point at {size} bytes is missing")
    return [statistics.median(samples) for samples in results.values()]


def draw(tools: Tools, repetitions: int, path: Path) -> bool:
    """Returns whether it could."""
    lines = []
    try:
        for panel, curves in PANELS.items():
            lines += [f"${panel} << END", "size " + " ".join(f'"{name}"' for name in curves)]
            for size in SIZES:
                print(f"Plotting {panel} at {size} bytes", file=sys.stderr)
                medians = medians_at(tools, min(repetitions, 3), curves, size)
                lines.append(" ".join(map(str, (size, *medians))))
            lines.append("END")
    except Failure as failure:
        print(f"No plot: {failure}", file=sys.stderr)
        return False
    script = "\n".join(lines) + SCRIPT
    drawn = subprocess.run(["gnuplot"], input=script, stdout=subprocess.PIPE, text=True, check=False)
    if drawn.returncode == 0:
        path.write_text(drawn.stdout)
    return drawn.returncode == 0
