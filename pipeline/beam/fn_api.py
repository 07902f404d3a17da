"""Everything that touches the internals of Beam's local runner, the FnApiRunner.

It is named outright because `DirectRunner` would first try to download Prism. Its own `multi_processing` mode is
not used: that listens on every interface, starts workers through a shell, gives them no options, prints their
logs as protobuf text, and hangs if one dies while starting. Instead the runner is given workers that exist already.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import python_urns
from apache_beam.runners.portability.fn_api_runner import fn_runner, worker_handlers
from apache_beam.runners.worker.sdk_worker import SdkHarness
from apache_beam.transforms.environments import SubprocessSDKEnvironment

from pipeline.beam import transforms as graph
from pipeline.runtime.job_handle import Ticket

LOOPBACK = "127.0.0.1"


def _run(runner: Any, ticket: Ticket, flags: Sequence[str]) -> None:
    options = PipelineOptions(list(flags), direct_num_workers=ticket.workers, direct_running_mode="ours")
    pipeline = beam.Pipeline(runner, options)
    graph.build(pipeline, ticket)
    # Not `pipeline.run`, which first copies the graph through protobuf and back, only to test that it can.
    runner.run_pipeline(pipeline, options).wait_until_finish()


def run_in_process(ticket: Ticket, flags: Sequence[str]) -> None:
    _run(fn_runner.FnApiRunner(), ticket, flags)


class _LoopbackServer:
    def __init__(self, server: Any) -> None:
        self._server = server

    def add_insecure_port(self, address: str) -> Any:
        return self._server.add_insecure_port(f"{LOOPBACK}:0")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._server, name)


class LoopbackGrpc:
    """Stands in for the `grpc` module. The runner's ports have no authentication."""

    def server(self, *arguments: Any, **options: Any) -> _LoopbackServer:
        return _LoopbackServer(grpc.server(*arguments, **options))

    def __getattr__(self, name: str) -> Any:
        return getattr(grpc, name)


def run_on_workers(ticket: Ticket, flags: Sequence[str], call_worker: Callable[[str, str], None]) -> None:
    """`call_worker(address, worker_id)` must make one more process call `serve`. Changes Beam for this process."""

    class Handler(worker_handlers.GrpcWorkerHandler):  # type: ignore[misc]
        def __init__(self, _payload: bytes, *arguments: Any) -> None:
            super().__init__(*arguments)

        def host_from_worker(self) -> str:
            return LOOPBACK

        def start_worker(self) -> None:
            call_worker(self.control_address, self.worker_id)

        def close(self) -> None:
            """Whoever made the workers ends them, which is quicker than a goodbye over gRPC."""

    worker_handlers.grpc = LoopbackGrpc()
    worker_handlers.GrpcServer.close = lambda server: None
    worker_handlers.WorkerHandler.register_environment(python_urns.SUBPROCESS_SDK, bytes)(Handler)
    _run(fn_runner.FnApiRunner(SubprocessSDKEnvironment.from_command_string("unused")), ticket, flags)


def ignore_lost_connections() -> None:
    """When one process ends, Beam's threads in the others complain at length. The launcher reports the cause."""
    usual = threading.excepthook
    threading.excepthook = lambda failure: None if isinstance(failure.exc_value, grpc.RpcError) else usual(failure)
    for handler in logging.root.handlers:
        handler.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], grpc.RpcError)))


def serve(address: str, worker_id: str) -> None:
    with suppress(grpc.RpcError):
        SdkHarness(address, worker_id=worker_id).run()
