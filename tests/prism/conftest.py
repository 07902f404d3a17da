"""Engines whose workers start as in Beam's image: by its entry point, which first installs the job's wheel."""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil
import pytest

from pipeline.runtime.beam.submit import build_wheel
from tests import emulators
from tests.runtime.real_runs import wait_for
from tests.support import ROOT

JOB_PORT = 8073  # free, since the network is these tests' own

# Stands in for a container: each worker gets a new environment that has Beam and the other libraries, but not us.
START_WORKER = """#!/bin/bash
set -e
home=$(mktemp -d -p {workers})
cd "$home"
{python} -m venv --without-pip venv
echo {libraries} > "$(echo venv/lib/*/site-packages)/libraries.pth"
unset PYTHONPATH
export PATH=$home/venv/bin:$PATH RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1 PIP_NO_INDEX=1
# Prism puts quotes around the id, for a shell to take off.
exec {boot} "${{@//\\'/}}" --semi_persist_dir="$home" >&2
"""


class Engine:
    """A running job server. `flags` submit a job to it, with our wheel."""

    def __init__(self, folder, command, **options):
        self._folder = folder
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options)
        self.flags = [
            "--runner=PortableRunner",
            f"--extra_package={build_wheel(str(folder))}",
            "--sdk_location=container",
            "--experiments=disable_logging_submission_environment",
        ]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in list(self._family()):
            with contextlib.suppress(psutil.Error):
                process.kill()
        self.process.communicate()

    def installations(self):
        """The copies of our package that the entry point has installed."""
        return list(self._folder.glob("workers/*/venv/lib/*/site-packages/pipeline"))

    def workers(self):
        """The Python processes that run DoFns now."""
        found = []
        for process in self._family():
            with contextlib.suppress(psutil.Error):
                if "apache_beam.runners.worker.sdk_worker_main" in process.cmdline():
                    found.append(process)
        return found

    def _family(self):
        """The server and all that it has started, orphans included."""
        for process in psutil.process_iter():
            with contextlib.suppress(OSError):
                if os.getsid(process.pid) == self.process.pid:
                    yield process


def _is_listening():
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", JOB_PORT)) == 0


def _libraries_without_us(folder):
    folder.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "pipeline" not in entry.name and entry.name != "tokenizers_cfg":
            (folder / entry.name).symlink_to(entry)
    return folder


@pytest.fixture
def s3():
    with emulators.s3_bucket() as bucket:
        yield bucket


@pytest.fixture
def start_worker(tmp_path, s3):
    """The script that starts a worker. The emulator comes first, so that workers inherit the way to it."""
    programs = os.environ.get("BEAM_PROGRAMS")
    if not programs or [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("run this with .ci/engines, which builds Prism and gives it a network with only loopback")
    folder = tmp_path / "engine"
    (folder / "workers").mkdir(parents=True)
    paths = {"workers": folder / "workers", "python": sys.executable, "boot": Path(programs, "container")}
    paths["libraries"] = _libraries_without_us(folder / "libraries")
    script = folder / "start-worker"
    script.write_text(START_WORKER.format(**{name: shlex.quote(str(path)) for name, path in paths.items()}))
    script.chmod(0o755)
    return script


@pytest.fixture
def prism(start_worker):
    """Prism starts one worker for a job, and gives it up to eight bundles at once.

    A second environment would get a worker of its own, but Prism then confuses the two workers' metric ids, and fails.
    """
    program = Path(os.environ["BEAM_PROGRAMS"], "prism")
    command = [program, f"-job_port={JOB_PORT}", "-serve_http=false", "-log_level=warn"]
    with Engine(start_worker.parent, command) as engine:
        engine.flags += [f"--job_endpoint=localhost:{JOB_PORT}", "--environment_type=PROCESS"]
        engine.flags.append(f"--environment_config={json.dumps({'command': str(start_worker)})}")
        wait_for(_is_listening)
        yield engine


@pytest.fixture
def job_service(start_worker):
    """Beam's portable job service, which shares the tasks of each stage between two workers."""
    script = ROOT / "tests/runtime/portable_cluster.py"
    command = [sys.executable, "-P", script, start_worker.parent, f"--boot={start_worker}"]
    with Engine(start_worker.parent, command, stdout=subprocess.PIPE) as engine:
        addresses = json.loads(engine.process.stdout.readline())
        engine.flags += [f"--job_endpoint={addresses['jobs']}", "--environment_type=EXTERNAL"]
        engine.flags.append(f"--environment_config={addresses['pool']}")
        yield engine
