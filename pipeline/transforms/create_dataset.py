"""`CreateDataset`, and the base that it shares with `WriteDataset`. Both plan the job while the pipeline is built."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import apache_beam as beam

from pipeline import storage
from pipeline.common import events
from pipeline.common.errors import Problems, SettingsError, quote, run_failures_explained
from pipeline.common.sizes import Sizes
from pipeline.config import Config
from pipeline.datasets.manifest import load_dataset
from pipeline.planning.destination import Destination
from pipeline.planning.plan import Plan, make_plan
from pipeline.planning.prepare import PreparedJob, prepare_job
from pipeline.readers.python_documents import callers_errors_unwrapped
from pipeline.runtime.beam.graph import RunJob, WorkerExecutor, on_worker
from pipeline.runtime.beam.options import check_paths_are_remote
from pipeline.tokenization.load import thread_limit_restored
from pipeline.transforms import user_pipeline


class DatasetTransform(beam.PTransform):  # type: ignore[misc]
    """A transform that makes the dataset of a `Config`."""

    sizes = Sizes()

    def __init__(self, config: Config) -> None:
        super().__init__()
        _check_settings(config, type(self).__name__)
        self._config = config

    def default_label(self) -> str:
        return user_pipeline.label_for(self, self._config.output_dir, self._config.name)

    @contextmanager
    def _planned(self, pipeline: Any, config: Config) -> Iterator[Plan]:
        """Plans the job. Inside, object stores are reached with the pipeline's options."""
        with (
            callers_errors_unwrapped(),
            run_failures_explained(),
            thread_limit_restored(),
            storage.using(user_pipeline.launcher_flags(pipeline, config.requester_pays)),
        ):
            problems = Problems()
            if user_pipeline.runs_on_dataflow(pipeline):
                check_paths_are_remote(config, problems)
            dataset = user_pipeline.dataset_key(Destination.of(config).output, config.name)
            _check_no_clash(dataset, user_pipeline.datasets_written_by(pipeline), problems)
            yield make_plan(config, self.sizes, problems)
        user_pipeline.datasets_written_by(pipeline).append(dataset)
        user_pipeline.stage_wheel(pipeline)


class CreateDataset(DatasetTransform):
    """Makes a dataset from the inputs that a `Config` names: `p | CreateDataset(config)`.

    The result has one element, the manifest, once the dataset is complete. The job is planned when the transform is
    applied, so a mistake raises `SettingsError` or `DataError` before the pipeline runs.
    """

    def expand(self, begin: Any) -> Any:
        if not isinstance(begin, beam.pvalue.PBegin):
            raise SettingsError(
                "CreateDataset reads the inputs in its Config, and takes no PCollection",
                "Apply it to the pipeline itself; or, for a PCollection of documents, use WriteDataset.",
            )
        flags = user_pipeline.worker_flags(begin.pipeline, self._config.requester_pays)
        with self._planned(begin.pipeline, self._config) as plan, prepare_job(plan, flags) as prepared:
            executor = executor_for(prepared)
        committed = begin | "Stages" >> RunJob(prepared.remaining_stages, prepared.checkpoint, executor)
        return committed | "Manifest" >> beam.Map(read_manifest, plan.destination.manifest, flags)


def executor_for(prepared: PreparedJob) -> WorkerExecutor:
    """The executor of a job in a user's pipeline. It skips the stages that are finished."""
    if prepared.existing:
        events.info(f"{prepared.plan.destination.manifest} is up to date: nothing to do.")
    finished = frozenset(stage.name for stage in prepared.finished_stages)
    return WorkerExecutor(prepared.handle, finished, reports_to_launcher=False)


def read_manifest(_: object, path: str, storage_flags: Sequence[str]) -> dict[str, Any]:
    """The transform's one element. Its warnings go to the worker's log."""
    with on_worker(storage_flags):
        manifest = load_dataset(path).manifest
    for warning in manifest.warnings:
        events.warn(str(warning))
    return manifest.as_dict()


def _check_settings(config: Config, transform: str) -> None:
    if not isinstance(config, Config):
        raise SettingsError(
            f"{transform} takes a Config, not a {type(config).__name__}", "Pass pipeline.Config(**settings)."
        )
    problems = Problems()
    for name in ("runner", "beam_options"):
        if getattr(config, name):
            problems.add(f"{name} does not apply to {transform}", "Move it from the Config to the pipeline's options.")
    if config.dry_run:
        problems.add(f"dry_run does not apply to {transform}", "For an estimate, call pipeline.run(config).")
    problems.raise_any()
    for name in ("processes", "log_file"):
        if getattr(config, name):
            events.warn(f"{name} has no effect on {transform}: the pipeline's runner has the workers and the logs.")


def _check_no_clash(dataset: tuple[str, str], others: list[tuple[str, str]], problems: Problems) -> None:
    """Reports another dataset of this pipeline, in the same folder, whose shards the same glob would find."""
    output, name = dataset
    for other in (other_name for other_output, other_name in others if other_output == output):
        if f"{name}_".startswith(f"{other}_") or other.startswith(f"{name}_"):
            problems.add(
                f"this pipeline already writes a dataset named {quote(other)} to {output}, and the glob "
                f"{min(name, other, key=len)}_* would find the shards of both",
                "Choose another name or output_dir.",
            )
