"""The executor for a Ray cluster. It plans and finishes stages in the launcher, as a local run does."""

import functools
import importlib.util
import logging
import os
import pickle
import socket
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from pipeline import storage
from pipeline.common import events
from pipeline.common.compressed_list import CompressedList, batched
from pipeline.common.errors import (
    CLUSTER_ADVICE,
    RUN_AGAIN,
    PipelineError,
    Problems,
    SettingsError,
    plural,
    printable,
    quote,
    run_failures_explained,
)
from pipeline.common.hashing import from_json
from pipeline.common.threads import in_parallel
from pipeline.config import Config
from pipeline.config.values import ray_address
from pipeline.runtime.execution import Bundle, Numbered, finish_stage, plan_stage, run_task
from pipeline.runtime.job import JobHandle, TaskContext
from pipeline.runtime.local.executor import progress_title
from pipeline.runtime.local.pool import WORKER_BYTES, ProcessPool, WorkerDied
from pipeline.runtime.ray.node import Requirements
from pipeline.runtime.stage import AnyStage
from pipeline.runtime.work_files import WorkFile
from pipeline.runtime.work_folder import Staging
from pipeline.storage import visibility

_DRIVER = "pipeline.runtime.ray.driver"
_RAY_WORKER_BYTES = 100_000_000  # beside the process that runs the task
_CONNECT_SECONDS = 20
_UNCHECKED_VERSIONS = ("apache-beam", "python")  # no task imports Beam, and Ray compares Python's itself


def check_ray(config: Config, problems: Problems) -> None:
    """Adds to `problems` whatever would keep the job from running on Ray, as far as that is known without Ray."""
    if not importlib.util.find_spec("ray"):
        problems.add("--runner ray needs the ray extra", 'In the checkout, run: pip install ".[ray]"')
    try:
        ray_address(_address(config))
    except ValueError as expected:
        shown = quote(storage.without_secrets(_address(config)))
        problems.add(f"the variable RAY_ADDRESS is {shown}, but must be {expected}", "Unset it, or pass --ray_address.")


def _address(config: Config) -> str:
    return config.ray_address or os.environ.get("RAY_ADDRESS") or "auto"


def driver_process() -> ProcessPool:
    """The process for Ray's driver. What Ray prints there is shown only with --log_level debug."""
    return ProcessPool(1, (), preload=[_DRIVER], name="ray", printed_level=logging.DEBUG)


class _Texts(CompressedList[str]):
    """A stage's tasks, or their results, in order."""

    item_type = str


class _Written(msgspec.Struct):
    """The one field of a `FinishedTask` that says which files it wrote."""

    files: list[WorkFile]


class RayExecutor:
    """Has the driver run each stage's tasks, in bundles so large that only a huge job has two.

    Args:
        stages: All of the job's, for the progress bar.
        model_bytes: The size of the models that each task may load.
    """

    def __init__(
        self, context: TaskContext, handle: JobHandle, stages: Sequence[AnyStage], driver: ProcessPool, model_bytes: int
    ) -> None:
        self._context = context
        self._handle = handle
        self._stages = stages
        self._driver = driver
        self._memory = WORKER_BYTES + _RAY_WORKER_BYTES + model_bytes
        self._costs: list[int] = []  # of the tasks that were planned last
        self._requirements: Requirements | None = None

    def run_stages(self, stages: Sequence[AnyStage], checkpoint: str, inputs: Mapping[str, str]) -> None:
        """Checks the nodes, and then runs the stages. `inputs` has the path of a file of each input, by its name."""
        self._connect()
        self._requirements = self._requirements_of_nodes(inputs)
        self._ask("check_nodes", self._requirements)
        for stage in stages:
            results = _Texts.of(text for bundle in self.plan(stage, checkpoint) for _, text in self.run(stage, bundle))
            checkpoint = self.finish(stage, checkpoint, enumerate(results))

    def plan(self, stage: AnyStage, checkpoint: str) -> Iterator[Bundle]:
        self._costs = []

        def texts() -> Iterator[str]:
            for (_, text), cost in plan_stage(self._context, stage, checkpoint):
                self._costs.append(cost)
                yield text

        tasks = _Texts.of(texts())
        if tasks:
            events.emit(events.Started(stage.name, sum(self._costs), progress_title(stage, self._stages)))
        return batched(enumerate(tasks), self._context.job.sizes.ray_bundle_tasks)

    def run(self, stage: AnyStage, bundle: Bundle) -> list[Numbered]:
        events.debug(f"{stage.name}: scheduled {plural(len(bundle), 'task')} on Ray")
        function = pickle.dumps(functools.partial(_run_on_node, self._handle, stage))
        costs = [self._costs[number] for number, _ in bundle]
        results: list[Numbered] = self._ask("run_tasks", self._requirements, function, bundle, costs, self._memory)
        if not (storage.is_remote(self._handle.work.root) and storage.is_remote(self._handle.work.output)):
            in_parallel(self._wait_for_files, results)
        return results

    def finish(self, stage: AnyStage, checkpoint: str, results: Iterable[Numbered]) -> str:
        events.debug(f"{stage.name}: finishing")
        return finish_stage(self._context, stage, checkpoint, (text for _, text in results))

    def _connect(self) -> None:
        address = _address(self._context.job.config)
        if address != "auto":
            _check_listening(address)
        self._ask("connect", address)

    def _requirements_of_nodes(self, inputs: Mapping[str, str]) -> Requirements:
        """Writes a file that only this run has into the work folder and the output folder, for the nodes to find."""
        job = self._context.job
        name = f"{self._handle.run_id}.probe"
        probes = {
            job.work.path(f"{job.folder}/{name}"): f"the work folder {job.work.root}",
            storage.join(
                Staging(job.output, job.config.name).job_folder(job.run_key), name
            ): f"the folder {job.output}",
        }
        for path in probes:
            storage.write_bytes(path, b"")
        files = probes | {path: f"the input {name}" for name, path in inputs.items() if not storage.is_hub(path)}
        return Requirements(
            versions=tuple(entry for entry in job.versions.items() if entry[0] not in _UNCHECKED_VERSIONS),
            files=tuple(files.items()),
            wait_seconds=visibility.VISIBLE_WITHIN_SECONDS,
            current_folder=os.getcwd(),
            storage_flags=self._handle.storage_flags,
        )

    def _wait_for_files(self, result: Numbered) -> None:
        """Waits until a task's files are visible here, so that no later step takes one of them for absent."""
        for file in from_json(result[1], _Written).files:
            path = self._context.job.work.path(file.path)
            if not storage.is_remote(path) and not visibility.becomes_visible(path, file.size):
                raise PipelineError(f"a node wrote {printable(path)}, but this machine does not see it", RUN_AGAIN)

    def _ask(self, function: str, *arguments: Any) -> Any:
        """Calls one of the functions of `driver.py`, in its process."""
        try:
            return self._driver.map(_call_driver, [(function, *arguments)])[0]
        except WorkerDied as error:
            raise PipelineError(
                f"the connection to Ray is lost: its driver {error.how}",
                "Check that the cluster's head is running, and that this machine is one of its nodes. "
                f"--log_level debug shows Ray's own messages. {RUN_AGAIN}",
            ) from error


def _check_listening(address: str) -> None:
    """Refuses an address at which nothing listens, where Ray would keep trying for many minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        raise SettingsError(
            f"no Ray cluster answers at {address}: {error.strerror or error}",
            "Start one with `ray start --head`, and give the address that it prints as --ray_address.",
        ) from error


def _call_driver(function: str, *arguments: Any) -> Any:
    return getattr(importlib.import_module(_DRIVER), function)(*arguments)


def _run_on_node(handle: JobHandle, stage: AnyStage, task: Numbered, threads: int) -> Numbered:
    with run_failures_explained(CLUSTER_ADVICE):
        return visibility.once_visible(lambda: run_task(handle.load()._replace(threads=threads), stage, task))
