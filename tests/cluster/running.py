"""A real Ray cluster on this machine, and killing its nodes."""

import contextlib
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]


class Cluster:
    def __init__(self, folder):
        self.folder, self.nodes, self.address = Path(folder), [], None
        self.env = os.environ | {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "PYTHONPATH": str(ROOT),
        }

    def add_node(self, cpus=1, wrapper=()):
        command = [*wrapper, sys.executable, "-m", "tests.cluster.node", self.folder, str(cpus)]
        command += [self.address] if self.address else []
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.nodes.append(node := psutil.Popen(command, cwd=self.folder, env=self.env, text=True, **pipes))
        self.address = node.stdout.readline().strip()
        assert self.address, "the node did not start"
        return node

    def processes(self):
        return [process for node in self.nodes for process in family(node)]

    def kill(self, node):
        """As a power cut would: every process at once, with no goodbye."""
        self.nodes.remove(node)
        doomed = set()
        while found := set(family(node)) - doomed:  # a stopped process starts no more
            doomed |= found
            _each(found, psutil.Process.suspend)
        _each(doomed, psutil.Process.kill)
        node.communicate()

    def close(self):
        for node in self.nodes[::-1]:
            self.kill(node)


@contextlib.contextmanager
def cluster_of(*cpus):
    # Not under pytest's folder: a socket's path may have only 107 bytes.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder:
        cluster = Cluster(folder)
        try:
            for count in cpus:
                cluster.add_node(count)
            yield cluster
        finally:
            cluster.close()


def family(node):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [node, *node.children(recursive=True)]
    return []


def _each(processes, action):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            action(process)
