"""Ray's driver, in a process of its own: submits the tasks, and passes their events and results to the launcher.

Ray places the tasks, and runs one again if its node or its process dies. It stops them all when this process ends.
"""

import functools
import itertools
import logging
import os
import pickle
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import ray
from ray.exceptions import AuthenticationError, OutOfMemoryError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pipeline.common import events
from pipeline.common.errors import (
    CLUSTER_ADVICE,
    RUN_AGAIN,
    PipelineError,
    SettingsError,
    from_wire,
    plural,
    size_text,
)
from pipeline.runtime.local.pool import WorkerDied, schedule
from pipeline.runtime.local.worker import Failure
from pipeline.runtime.ray import node

_RETRIES = 8
_IN_FLIGHT_PER_CORE = 4
_LEAST_IN_FLIGHT = 64  # an autoscaler adds nodes for the tasks that wait
_POLL_SECONDS = 0.2
_NODE_POLL_SECONDS = 2


@contextmanager
def _ray_errors_explained() -> Iterator[None]:
    """Turns one of Ray's errors, which comes once it has used up its retries, into ours."""
    advice = f"{RUN_AGAIN} If memory ran out: {CLUSTER_ADVICE.memory}."
    try:
        yield
    except OutOfMemoryError as error:
        raise PipelineError(f"Ray ended a task: {_first_line(error)}", advice) from None
    except RayError as error:
        cause = error.cause if isinstance(error, RayTaskError) else error
        if isinstance(cause, WorkerDied):
            raise PipelineError(f"{cause.what}, in the last of {_RETRIES + 1} attempts", advice) from None
        raise PipelineError(f"Ray could not go on: {_first_line(cause)}", RUN_AGAIN) from None


def connect(address: str) -> None:
    """Connects to a cluster, once. `address` is never one with which Ray would start a cluster itself."""
    if ray.is_initialized():
        return
    os.environ.pop("RAY_ADDRESS", None)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    try:
        ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    except AuthenticationError:
        raise SettingsError(
            f"the Ray cluster at {address} did not get the token that it wants",
            "Set RAY_AUTH_MODE=token, and the cluster's token in RAY_AUTH_TOKEN.",
        ) from None
    except (OSError, RuntimeError, ValueError) as error:
        raise SettingsError(
            f"no Ray cluster could be joined at {address}: {_first_line(error.__cause__ or error)}",
            "Start one with `ray start`, run this command on one of its nodes, and give its head as --ray_address.",
        ) from None
    _mailbox()


@_ray_errors_explained()
def check_nodes(requirements: node.Requirements) -> None:
    """Checks every node that can run a task. Raises the first one's error, with the number of others that failed."""
    nodes = _Nodes()
    events.info(f"Ray has {plural(nodes.cores, 'core')} on {plural(len(nodes.resources), 'node')}.")
    checks = [_submit(requirements, -1, b"", num_cpus=0, scheduling_strategy=_on(key)) for key in nodes.resources]
    waiting = checks
    while waiting:
        _, waiting = ray.wait(waiting, num_returns=len(waiting), timeout=_POLL_SECONDS)
        for _, sent in ray.get(_mailbox().take.remote()):
            for event in sent:
                events.emit(event)
    errors = []
    for check in checks:
        try:
            _value(ray.get(check)[0])
        except RayError:
            pass  # the node has died; if not, it is checked again before its first task
        except PipelineError as error:
            errors.append(error)
    if errors:
        others = f" The check failed on {plural(len(errors) - 1, 'other node')} too." if errors[1:] else ""
        raise SettingsError(errors[0].what, errors[0].fix + others)


@_ray_errors_explained()
def run_tasks(
    requirements: node.Requirements, function: bytes, tasks: Sequence[Any], costs: Sequence[int], memory: int
) -> list[Any]:
    """The results of a pickled function of a task and its threads, in the tasks' order. A task needs `memory` bytes."""
    nodes = _Nodes()
    nodes.warn_unless_one_has(memory)
    waiting = iter(schedule(costs, max(1, nodes.cores)))
    running: dict[Any, int] = {}
    results: list[Any] = [None] * len(tasks)
    unreported = list(costs)

    def report(number: int, sent: list[events.Event]) -> None:
        for event in sent:
            if isinstance(event, events.Advanced):  # a task that runs again reports its bytes again
                event = replace(event, bytes=min(event.bytes, unreported[number]))
                unreported[number] -= event.bytes
            events.emit(event)

    while True:
        room = max(_LEAST_IN_FLIGHT, _IN_FLIGHT_PER_CORE * nodes.cores) - len(running)
        for number, threads in itertools.islice(waiting, max(0, room)):
            threads = min(threads, nodes.fewest_cores)
            reference = _submit(requirements, number, function, tasks[number], threads, num_cpus=threads, memory=memory)
            running[reference] = number
        if not running:
            return results
        ray.wait(list(running), timeout=_POLL_SECONDS)
        finished, _ = ray.wait(list(running), num_returns=len(running), timeout=0)
        for number, sent in ray.get(_mailbox().take.remote()):
            report(number, sent)
        for reference, (outcome, unsent) in zip(finished, ray.get(finished), strict=True):
            number = running.pop(reference)
            report(number, unsent)
            results[number] = _value(outcome)
        nodes.refresh()


def _value(outcome: Any) -> Any:
    """The value in a node's answer, which may be an error instead."""
    if isinstance(outcome, str):
        raise SettingsError(outcome, "Start Ray on every node from the same environment or image.")
    if isinstance(outcome, Failure):
        raise from_wire(outcome.error) or RuntimeError(outcome.error)
    return outcome.value


class _Nodes:
    """The cluster's living nodes that have cores."""

    def __init__(self) -> None:
        self.resources: dict[str, dict[str, float]] = {}  # by the node's id
        self._names: dict[str, str] = {}
        self._refresh_at = 0.0
        self.refresh()

    def refresh(self) -> None:
        """Asks the head again, unless that has just been done."""
        if time.monotonic() < self._refresh_at:
            return
        self._refresh_at = time.monotonic() + _NODE_POLL_SECONDS
        living = {}
        for entry in ray.nodes():
            self._names[entry["NodeID"]] = "{NodeManagerHostname} ({NodeManagerAddress})".format_map(entry)
            if entry["Alive"] and entry["Resources"].get("CPU", 0) >= 1:
                living[entry["NodeID"]] = entry["Resources"]
        for node_id in self.resources.keys() - living.keys():
            events.info(f"The node {self._names[node_id]} has left the cluster. Its unfinished tasks run again.")
        self.resources = living
        cores = [int(resources["CPU"]) for resources in living.values()]
        self.cores = sum(cores)
        self.fewest_cores = min(cores, default=1)  # a task that asks for no more fits on whichever node is left

    def warn_unless_one_has(self, memory: int) -> None:
        if not any(resources.get("memory", 0) >= memory for resources in self.resources.values()):
            events.warn(
                f"No node has a core and {size_text(memory)} of memory for a task, so the job waits for one to join. "
                "See --num-cpus and --memory of `ray start`."
            )


def _submit(requirements: node.Requirements, number: int, *call: Any, **options: Any) -> Any:
    """Starts a task, and returns the reference to its `node.Answer`. Its events come under its number."""
    return _remote().options(**options).remote(pickle.dumps(requirements), _mailbox(), number, *call)


@functools.cache
def _remote() -> Any:
    """The function of every task. Ray copies it whole, so a node without this package can still say so."""

    def tfrecord_pipeline(requirements: bytes, mailbox: Any, number: int, *call: Any) -> Any:
        def send(sent: object) -> None:
            ray.get(mailbox.put.remote(number, sent))

        name = f"{socket.gethostname()} ({ray.util.get_node_ip_address()})"
        try:
            from pipeline.runtime.ray.node import answer
        except ImportError as error:
            return f"the node {name} cannot run this version of tfrecord-pipeline: {error}", []
        return answer(pickle.loads(requirements), name, send, *call)

    return ray.remote(max_retries=_RETRIES, retry_exceptions=[WorkerDied])(tfrecord_pipeline)


@functools.cache
def _mailbox() -> Any:
    """The actor that holds running tasks' events for the driver. It is on the driver's node, to live as long."""

    class Mailbox:
        def __init__(self) -> None:
            self._entries: list[tuple[int, object]] = []

        def put(self, number: int, sent: object) -> None:
            self._entries.append((number, sent))

        def take(self) -> list[tuple[int, object]]:
            taken, self._entries = self._entries, []
            return taken

    here = _on(ray.get_runtime_context().get_node_id())
    actor: Any = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1, scheduling_strategy=here)(Mailbox)
    return actor.remote()


def _on(node_id: str) -> Any:
    return NodeAffinitySchedulingStrategy(node_id, soft=False)


def _first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]
