"""Processes on the three hosts of `hosts.sh`. The tests themselves run on host1."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT

HEAD = "10.77.0.1:6379"

# Ray's folder is each host's own. What is in `private` is on host1 alone.
_BOOT = (
    """hostname "$1"; mount --bind "$2" /run/ray; [ "$1" = host1 ] || mount -t tmpfs tmpfs "$3"; shift 3; "$@" & wait"""
)


class Hosts:
    def __init__(self, folder):
        assert socket.gethostname() == "host1", "run these tests through tests/with_ray/hosts.sh"
        self.folder = folder
        self.faults = folder / "faults"
        self.private = folder / "private"
        self._processes = []
        for path in (self.faults, self.private, Path("/run/ray")):
            path.mkdir(exist_ok=True)
        self.environment = os.environ | {
            "FAULTS": str(self.faults),
            "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join(map(str, [Path(__file__).with_name("node"), ROOT])),
            # A node whose port refuses connections is dead after a second or two, and not after twenty.
            "RAY_health_check_initial_delay_ms": "0",
            "RAY_health_check_period_ms": "300",
            "RAY_enable_metrics_collection": "0",
            "RAY_worker_niceness": "0",
        }

    def start(self, host, *command, **variables):
        """Starts a command on a host. Killing the returned process kills all that it has started, at once."""
        own = self.folder / host
        own.mkdir(exist_ok=True)
        if host == "host1":
            own = "/run/ray"
        line = ["nsenter", f"--net=/run/netns/{host}", "unshare", "--uts", "--mount"]
        line += ["--pid", "--fork", "--kill-child", "--mount-proc"]
        line += ["bash", "-ec", _BOOT, "boot", host, own, self.private, *command]
        with open(self.folder / f"{host}.log", "a") as log:
            options = {"env": self.environment | variables, "cwd": "/", "start_new_session": True}
            process = subprocess.Popen(list(map(str, line)), stdout=log, stderr=log, **options)
        self._processes.append(process)
        return process

    def hang(self, pattern):
        (self.faults / "pattern").write_text(pattern)
        (self.faults / "pattern").rename(self.faults / "hang")

    def hung(self):
        """The host of each process that has hung, by the group of its pattern."""
        return {path.name.removeprefix("hung-"): os.readlink(path) for path in self.faults.glob("hung-*")}

    def clear_faults(self):
        shutil.rmtree(self.faults, ignore_errors=True)
        self.faults.mkdir(exist_ok=True)

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
