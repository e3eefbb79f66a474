"""Places two MPI ranks on this host, or in two network namespaces that a throttled link joins."""

import contextlib
import os

from benchmarks.harness.processes import MPIEXEC, measure

# Makes the ranks talk over the link, although they share a machine.
_OVER_TCP = ("MPIR_CVAR_NOLOCAL=1", "MPIR_CVAR_CH4_NETMOD=ofi", "FI_PROVIDER=tcp", "FI_TCP_IFACE=wire")


def on_this_host(command):
    return [*MPIEXEC, "-n", 2, *command]


@contextlib.contextmanager
def two_hosts(megabits):
    """Gives a function like `on_this_host`, for the two namespaces."""
    hosts = [f"sockeye-lite-{os.getpid()}-{number}" for number in (1, 2)]
    first, second = (["ip", "netns", "exec", host] for host in hosts)
    with contextlib.ExitStack() as cleanup:
        for host in hosts:
            _run(f"ip netns add {host}")
            cleanup.callback(_run, f"ip netns delete {host}")
        _run(f"ip link add name wire netns {hosts[0]} type veth peer name wire netns {hosts[1]}")
        for number, host in enumerate(hosts, 1):
            _run(f"ip -n {host} address add 10.0.0.{number}/24 dev wire")
            _run(f"ip -n {host} link set dev wire up")
            _run(f"ip -n {host} link set dev lo up")
            _run(f"tc -n {host} qdisc add dev wire root tbf rate {megabits}mbit burst 64kb latency 200ms")
        yield lambda command: ["env", *_OVER_TCP, *first, *MPIEXEC, "-n", 1, *command, ":", "-n", 1, *second, *command]


def _run(line):
    measure(line.split())
