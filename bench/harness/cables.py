"""A second host, as a network namespace, and veth pairs that lead to it."""

import functools
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

MTU = 4200


@dataclass(frozen=True)
class Cable:
    near: str
    far: str
    enter: tuple[str, ...]  # the words that run a command at the far end


@functools.cache
def far_host() -> int:
    """A process there. It ends with our PID namespace."""
    pid = subprocess.Popen(["unshare", "--net", "sleep", "infinity"]).pid
    while Path(f"/proc/{pid}/comm").read_text() != "sleep\n":
        time.sleep(0.005)
    return pid


@functools.cache
def cable(loss_percent: int, is_batched: bool) -> Cable:
    """A veth passes a batch of packets whole, and so loses it whole, unless told not to."""
    name, subnet = f"veth{loss_percent}{is_batched:d}", f"10.{loss_percent}.{is_batched:d}"
    enter = ("nsenter", "--net", "--target", str(far_host()))
    loss = f"""add table inet {name}; add chain inet {name} in {{ type filter hook input priority 0;
        iifname {name} udp dport 4791 numgen random mod 100 < {loss_percent} drop; }}"""

    subprocess.run(f"ip link add {name} type veth peer {name} netns {far_host()}".split(), check=True)
    for number, there in (1, ()), (2, enter):
        batches = "" if is_batched else "gso_max_segs 1"
        script = f"link set {name} up mtu {MTU} {batches}\naddress add {subnet}.{number}/24 dev {name}\n"
        subprocess.run([*there, "ip", "-batch", "-"], input=script, text=True, check=True)
        if loss_percent:
            subprocess.run([*there, "nft", loss], check=True)
    return Cable(f"{subnet}.1", f"{subnet}.2", enter)
