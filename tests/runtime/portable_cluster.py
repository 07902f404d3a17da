"""Beam's portable job service and an external pool of worker processes, all on loopback.

`python portable_cluster.py FOLDER` prints both addresses as JSON, and serves until its input closes. Each worker
is this file again, and writes the `pipeline` logger's lines to FOLDER/worker-PID.log. With `--boot PROGRAM`, that
program starts each worker instead.
"""

import argparse
import json
import logging
import os
import shlex
import sys
from pathlib import Path

import grpc._server
from apache_beam.runners.portability import local_job_service
from apache_beam.runners.portability.fn_api_runner import fn_runner, worker_handlers
from apache_beam.runners.worker import sdk_worker_main, worker_pool_main

LOOPBACK = "127.0.0.1"
PARALLELISM = 2


class ParallelRunner(fn_runner.FnApiRunner):
    """The service's runner has one worker, and takes no option for more."""

    def run_via_runner_api(self, *arguments):
        self._num_workers = PARALLELISM
        return super().run_via_runner_api(*arguments)


def serve(folder, boot):
    # Beam asks for every interface, and its ports have no authentication.
    listen = grpc._server._Server.add_insecure_port
    grpc._server._Server.add_insecure_port = lambda server, address: listen(server, f"{LOOPBACK}:0")
    worker_handlers.ExternalWorkerHandler.host_from_worker = lambda handler: LOOPBACK
    fn_runner.FnApiRunner = ParallelRunner
    if not boot:
        boot = folder / "boot"
        boot.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-P", __file__, str(folder)])} "$@"\n')
        boot.chmod(0o755)
    pool, server = worker_pool_main.BeamFnExternalWorkerPoolServicer.start(True, container_executable=str(boot))
    service = local_job_service.LocalJobServicer(str(folder))
    print(json.dumps({"jobs": f"{LOOPBACK}:{service.start_grpc_server()}", "pool": pool}), flush=True)
    sys.stdin.read()
    service.stop()
    server.stop(0)


def work(given):
    """Starts the harness as Beam's own pool does, which gives it none of the job's options."""
    os.environ["WORKER_ID"] = given.id
    os.environ["CONTROL_API_SERVICE_DESCRIPTOR"] = f'url: "{given.control_endpoint}"'
    logging.getLogger("pipeline").setLevel(logging.DEBUG)
    logging.getLogger("pipeline").addHandler(logging.FileHandler(given.folder / f"worker-{os.getpid()}.log"))
    sdk_worker_main.main([])


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    for flag in ("--id", "--control_endpoint", "--boot"):
        parser.add_argument(flag)
    arguments, _ = parser.parse_known_args()
    work(arguments) if arguments.id else serve(arguments.folder, arguments.boot)
