"""What is measured, and the targets."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from harness.cables import cable
from harness.tools import Tools

KIB, MIB = 1 << 10, 1 << 20
Sampler = Callable[[Tools], float]


@dataclass(frozen=True)
class Row:
    name: str
    measure: str
    unit: str
    sample: Sampler


def floor_row(name: str, measure: str, unit: str) -> Row:
    return Row(f"floor-{name}", f"Floor: {measure}", unit, partial(Tools.floor, name=name))


def rings_only(row: Row) -> Row:
    measure = f"{row.measure}, `--direct never`"
    return Row(f"{row.name}-rings", measure, row.unit, lambda t: row.sample(t.with_rings_only()))


def with_rule(row: Row) -> Row:
    """The rule counts every WR, and never fires."""
    rule = "qp-fatal,after=1000000000,optional=yes"
    measure = f"{row.measure}, with a rule"
    return Row(f"{row.name}-rule", measure, row.unit, lambda t: row.sample(t.with_rule(rule)))


def one_core(row: Row) -> Row:
    measure = f"{row.measure}, one core"
    return Row(f"{row.name}-one-core", measure, row.unit, lambda t: row.sample(t.on_one_core()))


def latency_rows() -> Iterator[Row]:
    def ours(name: str, test: str, count: int) -> Row:
        return Row(name, f"`{test}`, 8 B", "us", partial(Tools.perftest_us, test=test, count=count))

    send = ours("send-lat", "ib_send_lat", 20_000)
    write = ours("write-lat", "ib_write_lat", 2_000)
    read = ours("read-lat", "ib_read_lat", 2_000)
    tcp = Row("tcp-lat", "TCP `tcp_lat`, 8 B", "us", Tools.tcp_us)
    libfabric = partial(Tools.libfabric_us, count=100_000)

    yield Row("ucx-lat", "UCX `tag_lat`, 8 B", "us", partial(Tools.ucx_us, count=20_000))
    yield send
    yield Row("libfabric-lat", "`fi_pingpong -p shm`, 8 B", "us", libfabric)
    yield floor_row("cache-line", "a shared cache line", "us")
    yield floor_row("bare-rings", "two rings of our descriptors", "us")
    yield floor_row("acked-rings", "the same, with an ACK for each message", "us")
    yield from (write, read, floor_row("direct-word", "`process_vm_writev` of a word", "us"))
    yield from (rings_only(write), rings_only(read), floor_row("wake", "waking a thread", "us"))
    yield from (ours("send-lat-events", "ib_send_lat -e", 2_000), tcp)
    yield from map(one_core, (send, write, tcp))


def streams(size: int, count: int, verbs: list[str]) -> Iterator[tuple[str, str, Sampler]]:
    """The name, the title and the message rate of UCX's stream, then of each verb's."""
    yield "ucx", "UCX `tag_bw`", partial(Tools.ucx_mps, size=size, count=count)
    for verb in verbs:
        test = f"ib_{verb}_bw"
        yield verb, f"`{test}`", partial(Tools.perftest_mps, test=test, size=size, count=count)


def as_gbps(rate_mps: Sampler, size: int) -> Sampler:
    return lambda tools: rate_mps(tools) * size * 8 / 1e3


def throughput_rows() -> Iterator[Row]:
    for size, suffix, label in (64 * KIB, "64k", "64 KiB"), (MIB, "1m", "1 MiB"):
        for name, title, rate in streams(size, 1024 * MIB // size, ["write", "read", "send"]):
            row = Row(f"{name}-bw-{suffix}", f"{title}, {label}", "Gb/s", as_gbps(rate, size))
            yield row
            if name in ("write", "read"):
                yield rings_only(row)
        yield floor_row(f"ring-{suffix}", f"two copies through a ring, {label}", "Gb/s")
    yield Row("tcp-bw-64k", "TCP `tcp_bw`, 64 KiB", "Gb/s", partial(Tools.tcp_gbps, size=64 * KIB))
    yield floor_row("memcpy", "`memcpy`, 64 KiB", "Gb/s")
    yield floor_row("direct-copy", "`process_vm_writev`, 64 KiB", "Gb/s")
    for name, title, rate in streams(8, 1_000_000, ["write", "send"]):
        yield Row(f"{name}-rate", f"{title}, 8 B", "M/s", rate)


def scaling_rows() -> Iterator[Row]:
    for qps, label in (1, "1 QP"), (10_000, "10,000 QPs"):
        sample = partial(Tools.empty_poll_ns, qps=qps)
        yield Row(f"poll-{qps}", f"Empty poll, {label}", "ns", sample)
    depth = 64
    for qps in 1_000, 10_000:
        measure = f"`device-fatal` to the last flush, {qps:,} QPs of {depth} WRs"
        yield Row(f"flush-{qps}", measure, "ns/WR", partial(Tools.flush_ns, qps=qps, depth=depth))


def own_row(name: str, measure: str, unit: str, program: str, *numbers: int) -> Row:
    return Row(name, measure, unit, lambda tools: tools.own_program(program, *numbers))


def cost_rows() -> Iterator[Row]:
    yield own_row("busy-alone", "A SEND, on the only QP", "us", "busy", 0, 0)
    yield own_row("busy-among-qps", "The same, among 10,000 idle QPs", "us", "busy", 10_000, 0)
    yield own_row("busy-among-peers", "The same, among 64 idle peers", "us", "busy", 0, 64)
    for size, suffix, label in (8, "8", "8 B"), (64 * KIB, "64k", "64 KiB"):
        for count, threads in (1, "one thread"), (2, "two threads"):
            measure = f"Loopback WRITEs of {label}, {threads}"
            yield own_row(f"threads-{count}-{suffix}", measure, "M/s", "threads", count, size, 1)
        measure = "The same, on a device each"
        yield own_row(f"threads-apart-{suffix}", measure, "M/s", "threads", 2, size, 2)
    for is_ud, transport in enumerate(("rc", "ud")):
        for count, threads in (1, "one thread"), (2, "two threads"):
            measure = f"{transport.upper()} SENDs between two devices, {threads}"
            row = own_row(f"pairs-{count}-{transport}", measure, "M/s", "pairs", count, is_ud)
            yield from (row, with_rule(row))
    yield own_row("register-first", "`ibv_reg_mr`, the first 10,000", "us", "register", 0)
    yield own_row("register-last", "`ibv_reg_mr`, up to the millionth", "us", "register", 990_000)
    for size, label in (64, "64 B"), (16 * KIB, "16 KiB"):
        measure = f"`malloc` and `free` of {label} beside a region"
        yield own_row(f"free-{size}", measure, "ns", "allocate", size, 1)
        yield own_row(f"free-{size}-unhooked", "The same, past our hook", "ns", "allocate", size, 0)
    yield Row("start", "`shadownic run -- true`", "ms", Tools.start_ms)


def connection_rows() -> Iterator[Row]:
    cycles = 10_000
    yield own_row("tcp-connect", "A TCP connect and close", "us", "tcp_connect", cycles)
    yield own_row("cm-connect", "An rdma_cm connect and disconnect", "us", "connect", cycles, 1)
    yield own_row("cm-connect-5000", "The same, with 5,000 open at once", "us", "connect", 1, 5_000)


def network_row(
    name: str, measure: str, unit: str, sample: Sampler, loss: int = 0, is_batched: bool = True
) -> Row:
    return Row(f"net-{name}", measure, unit, lambda t: sample(t.over(cable(loss, is_batched))))


def network_rows() -> Iterator[Row]:
    size = 64 * KIB
    write = as_gbps(partial(Tools.perftest_mps, test="ib_write_bw", size=size, count=8192), size)
    send = partial(Tools.perftest_us, test="ib_send_lat", count=10_000)

    yield network_row("send-lat", "`ib_send_lat` over a veth, 8 B", "us", send)
    yield network_row("tcp-lat", "TCP `tcp_lat` there, 8 B", "us", Tools.tcp_us)
    yield network_row("tcp-bw", "TCP `tcp_bw` there, 64 KiB", "Gb/s", lambda t: t.tcp_gbps(size))
    yield network_row("floor", "Floor: `UDP_SEGMENT` and CRC there", "Gb/s", Tools.udp_floor_gbps)
    yield network_row("write-bw", "`ib_write_bw` there, 64 KiB", "Gb/s", write)
    yield network_row("write-bw-loss", "The same, losing 1% of batches", "Gb/s", write, 1)
    yield network_row("single-bw", "The same, a packet at a time", "Gb/s", write, 0, False)
    yield network_row("single-bw-loss", "The same, losing 1% of packets", "Gb/s", write, 1, False)


ROWS = [
    *latency_rows(),
    *throughput_rows(),
    *scaling_rows(),
    *cost_rows(),
    *connection_rows(),
    *network_rows(),
]


@dataclass(frozen=True)
class Target:
    """A limit on the ratio of a row's median to the baseline's, or else on the median itself."""

    row: str
    baseline: str | None
    relation: str
    limit: float


TARGETS = [
    Target("send-lat", "ucx-lat", "<=", 2),
    Target("send-lat", "libfabric-lat", "<", 1),
    *(Target(f"{verb}-lat", "floor-direct-word", "<=", 1.5) for verb in ("write", "read")),
    *(Target(f"{verb}-lat-rings", "floor-wake", "<=", 1.5) for verb in ("write", "read")),
    *(Target(f"{verb}-rate", "ucx-rate", ">=", 0.5) for verb in ("send", "write")),
    *(
        Target(f"{verb}-bw-{size}", f"ucx-bw-{size}", ">=", 1.2)
        for size in ("64k", "1m")
        for verb in ("write", "read", "send")
    ),
    *(
        Target(row.format(size), f"floor-ring-{size}", ">=", 0.8)
        for size in ("64k", "1m")
        for row in ("write-bw-{}-rings", "read-bw-{}-rings", "send-bw-{}")
    ),
    Target("send-lat-events", "tcp-lat", "<=", 1),
    *(Target(f"{verb}-lat-one-core", "tcp-lat-one-core", "<=", 3) for verb in ("send", "write")),
    *(Target(f"busy-among-{idle}", "busy-alone", "<=", 1.1) for idle in ("qps", "peers")),
    *(Target(f"threads-2-{size}", f"threads-1-{size}", ">=", 1.7) for size in ("8", "64k")),
    *(
        Target(f"pairs-2-{way}", f"pairs-1-{way}", ">=", 1.7)
        for way in ("rc", "rc-rule", "ud", "ud-rule")
    ),
    Target("register-last", "register-first", "<=", 1.25),
    Target("free-64", "free-64-unhooked", "<=", 1.1),
    Target("free-16384", "free-16384-unhooked", "<=", 1.1),
    Target("start", None, "<", 10),
    Target("poll-10000", "poll-1", "<=", 1.25),
    Target("flush-10000", "flush-1000", "<=", 2),
    Target("cm-connect", "tcp-connect", "<=", 10),
    Target("net-write-bw", "net-floor", ">=", 0.8),
    Target("net-send-lat", "net-tcp-lat", "<", 1),
    *(Target(f"net-{way}-bw-loss", f"net-{way}-bw", ">=", 0.334) for way in ("write", "single")),
]
