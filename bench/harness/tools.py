"""One sample of each measure."""

import csv
import subprocess
import time
from dataclasses import dataclass, replace
from pathlib import Path

from harness.cables import Cable
from harness.process import HOST, PORT, Failure, Process, figure, serving

UCX_TLS = "posix,cma,self"


@dataclass(frozen=True)
class Tools:
    """Each public method that returns a number takes one sample."""

    programs: Path
    fabric: Path
    cpu: int
    server_cpu: int
    direct: str = "auto"
    cable: Cable | None = None
    rule: str | None = None

    def on_one_core(self) -> "Tools":
        return replace(self, server_cpu=self.cpu)

    def with_rings_only(self) -> "Tools":
        return replace(self, direct="never")

    def with_rule(self, rule: str) -> "Tools":
        return replace(self, rule=rule)

    def over(self, cable: Cable) -> "Tools":
        return replace(self, cable=cable)

    @property
    def _host(self) -> str:
        return self.cable.far if self.cable else HOST

    @property
    def _at_server(self) -> list[str]:
        return list(self.cable.enter) if self.cable else []

    def _on_device(self, *options: str, is_server: bool = False) -> list[str]:
        fabric = str(self.fabric)
        if self.cable:
            address = self.cable.far if is_server else self.cable.near
            fabric += address
            options += ("--listen", address)
        options += ("--fabric", fabric, "--direct", self.direct)
        return [str(self.programs / "shadownic"), "run", *options, "--"]

    def _pair(self, server: list[str], client: list[str]) -> str:
        with serving(self._at_server + server, self.server_cpu) as process:
            output = Process(client, self.cpu).output()
            process.output()
        return output

    def _perftest(self, test: str, size: int, count: int, column: int) -> float:
        """That column of the results, counted from 0. The first two are the size and the count."""
        command = f"{test} -F -p {PORT} -s {size} -n {count}".split()
        server = self._on_device(is_server=True) + command
        output = self._pair(server, [*self._on_device(), *command, self._host])
        return figure(output, rf"^ *{size} +{count}" + r"[ \t]+\S+" * (column - 2) + r"\s+(\S+)")

    def perftest_us(self, test: str, count: int, size: int = 8) -> float:
        t_typical = 4
        return self._perftest(test, size, count, t_typical)

    def perftest_mps(self, test: str, size: int, count: int) -> float:
        message_rate = 4
        return self._perftest(f"{test} --noPeak", size, count, message_rate)

    def _ucx(self, test: str, size: int, count: int, column: str) -> float:
        command = ["env", f"UCX_TLS={UCX_TLS}", "ucx_perftest", "-p", str(PORT)]
        options = f"{HOST} -t {test} -s {size} -n {count} -w {count // 10} -f -v".split()
        output = self._pair(command, command + options)
        table = list(csv.DictReader(line for line in output.splitlines() if line.count(",") > 5))
        if not table or column not in table[-1]:
            raise Failure(f"no {column} in this output:\n{output}")
        return figure(table[-1][column])

    def ucx_us(self, count: int, size: int = 8) -> float:
        return self._ucx("tag_lat", size, count, "50.0_percentile_lat")

    def ucx_mps(self, size: int, count: int) -> float:
        return self._ucx("tag_bw", size, count, "overall_mr") / 1e6

    def libfabric_us(self, count: int) -> float:
        command = f"fi_pingpong -p shm -e rdm -S 8 -I {count}".split()
        output = self._pair([*command, "-B", str(PORT)], [*command, "-P", str(PORT), HOST])
        return figure(output, r"^8 .* (\S+) +\S+$")

    def _qperf(self, test: str, size: int) -> str:
        command = ["qperf", "--listen_port", str(PORT)]
        # One second is the shortest run that qperf has.
        options = f"{self._host} --unify_units --precision 5 --time 1 -m {size} {test}".split()
        with serving(self._at_server + command, self.server_cpu):
            return Process(command + options, self.cpu).output()

    def tcp_us(self, size: int = 8) -> float:
        return figure(self._qperf("tcp_lat", size), r"latency += +(\S+) ns$") / 1e3

    def tcp_gbps(self, size: int) -> float:
        return figure(self._qperf("tcp_bw", size), r"bw += +(\S+) bytes/sec$") * 8 / 1e9

    def floor(self, name: str) -> float:
        command = [str(self.programs / "bench_floors"), name, str(self.cpu), str(self.server_cpu)]
        return figure(Process(command, self.cpu).output())

    def udp_floor_gbps(self) -> float:
        command = [str(self.programs / "bench_udp_floor"), self._host, str(PORT)]
        return figure(self._pair([*command, "receive"], [*command, "send"]))

    def empty_poll_ns(self, qps: int) -> float:
        command = [*self._on_device(), str(self.programs / "bench_empty_poll"), str(qps)]
        return figure(Process(command, self.cpu).output())

    def flush_ns(self, qps: int, depth: int) -> float:
        command = self._on_device("--fault", "device-fatal")
        command += [str(self.programs / "bench_flush"), str(qps), str(depth)]
        return figure(Process(command, self.cpu).output())

    def own_program(self, name: str, *numbers: int) -> float:
        """A program of this folder that takes the two CPUs, and prints one figure."""
        options = ["--devices", "2", *(["--fault", self.rule] if self.rule else [])]
        command = [*self._on_device(*options), str(self.programs / f"bench_{name}")]
        command += map(str, (self.cpu, self.server_cpu, *numbers))
        return figure(Process(command, self.cpu).output())

    def start_ms(self) -> float:
        """All of it, with what `true` itself takes."""
        runs = 20
        start = time.perf_counter()
        for _ in range(runs):
            if subprocess.run([*self._on_device(), "true"], check=False).returncode:
                raise Failure("shadownic run -- true has failed")
        return (time.perf_counter() - start) / runs * 1e3
