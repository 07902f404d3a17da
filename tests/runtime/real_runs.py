"""Real processes, with a fault from `faults/sitecustomize.py`."""

import contextlib
import os
import subprocess
import time
from pathlib import Path

import psutil

from tests.support import CREATE


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


class Run:
    def __init__(self, flags, scratch, fault="", command=CREATE, **options):
        self.mark = Path(scratch, f"fault-{os.urandom(4).hex()}")
        paths = [str(Path(__file__).with_name("faults")), *filter(None, [os.environ.get("PYTHONPATH")])]
        fault_settings = {"PYTHONPATH": os.pathsep.join(paths), "FAULT": fault, "FAULT_MARK": str(self.mark)}
        self.process = subprocess.Popen(
            [*command, *map(str, flags)],
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options,
            env=os.environ | fault_settings,
            text=True,
            start_new_session=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.family():
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.process.communicate()

    def family(self):
        """The living processes of this run, orphans included."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == self.process.pid and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def wait_for_fault(self):
        wait_for(self.mark.exists)

    def finish(self):
        """The fault makes a worker sleep far longer than this waits."""
        self.stdout, self.stderr = self.process.communicate(timeout=60)
        wait_for(lambda: not self.family(), 10)
        return self.process.returncode
