"""The virtual environment that holds other toolkits."""

import socket

from benchmarks.harness.machine import CORES
from benchmarks.harness.processes import ROOT, Failure

PEERS = ROOT / "benchmarks" / "peers"


class PeerEnvironment:
    """Without a folder, it has no packages."""

    def __init__(self, folder):
        self.folder, self.versions = folder, {}
        if folder:
            self.python = folder / "bin" / "python"
            if not self.python.exists():
                raise Failure(f"{folder} is no virtual environment.")
            for path in folder.glob("lib/python*/site-packages/*-*.*-info"):
                name, version, *_ = path.stem.lower().split("-")
                self.versions[name] = version

    def has(self, package, version=""):
        return package in self.versions and self.versions[package].startswith(version)

    def torchrun(self, *arguments):
        """Returns the command that runs a PyTorch program at its fastest: with one process for each core."""
        with socket.create_server(("127.0.0.1", 0)) as probe:  # several programs may be alive at once
            address = ["--master-addr", "127.0.0.1", "--master-port", probe.getsockname()[1]]
        launcher = [self.python, "-m", "torch.distributed.run", *address, "--nproc_per_node", CORES]
        return ["env", "OMP_NUM_THREADS=1", "GLOO_SOCKET_IFNAME=lo", *launcher, *arguments]
