"""Two ranks in two network namespaces, on a throttled link, with and without compression. Needs root and iproute2."""

import argparse
import contextlib
import json
import os
import subprocess
import tempfile
from pathlib import Path

from harness import data_flags, measure, ours, program

from sockeye_lite.training.history import read_metrics

HOSTS = [f"sockeye-lite-{os.getpid()}-{number}" for number in (1, 2)]
# Over TCP on the link, although both ranks share a machine.
NETWORK = {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "wire"}


def shell(command):
    return subprocess.run(command.split(), check=True, stdout=subprocess.PIPE, timeout=30).stdout


@contextlib.contextmanager
def two_hosts(megabits):
    with contextlib.ExitStack() as cleanup:
        for host in HOSTS:
            shell(f"ip netns add {host}")
            cleanup.callback(shell, f"ip netns delete {host}")
        shell(f"ip link add name wire netns {HOSTS[0]} type veth peer name wire netns {HOSTS[1]}")
        for number, host in enumerate(HOSTS, 1):
            shell(f"ip -n {host} address add 10.0.0.{number}/24 dev wire")
            shell(f"ip -n {host} link set dev wire up")
            shell(f"ip -n {host} link set dev lo up")
            shell(f"tc -n {host} qdisc add dev wire root tbf rate {megabits}mbit burst 64kb latency 200ms")
        yield


def bytes_sent():
    return json.loads(shell(f"ip -n {HOSTS[1]} -json -stats link show dev wire"))[0]["stats64"]["tx"]["bytes"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False, epilog="Further flags go to the trainer.")
    parser.add_argument("--megabits", type=int, default=100)
    parser.add_argument("--updates", type=int, default=40)
    args, further = parser.parse_known_args()
    with two_hosts(args.megabits), tempfile.TemporaryDirectory() as folder:
        for compression in ("none", "bf16", "2bit"):
            flags = ["--config", "quick", *data_flags("tok"), "--max-updates", args.updates, "--threads", 1, *further]
            train = ours("train", *flags, "--gradient-compression-type", compression, "-o", Path(folder, compression))
            first, second = (["ip", "netns", "exec", host] for host in HOSTS)
            before = bytes_sent()
            run = measure([*first, program("mpiexec"), "-n", 1, *train, ":", "-n", 1, *second, *train], 600, **NETWORK)
            seconds = read_metrics(Path(folder, compression, "metrics"))[-1].values["time-elapsed"]
            print(
                f"{compression:5} {seconds / args.updates:.3f} s per update, {run.seconds:.0f} s in all; "
                f"rank 1 put {(bytes_sent() - before) / 1e6:.1f} MB on the link, saving included",
                flush=True,
            )


if __name__ == "__main__":
    main()
