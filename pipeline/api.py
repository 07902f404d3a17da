"""One run, from settings to manifest: plan, then execute."""

import os
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from pipeline import storage
from pipeline.common import events
from pipeline.common.errors import Problems, SettingsError, printable, run_failures_explained
from pipeline.common.sizes import Sizes
from pipeline.common.terminal import Console
from pipeline.config import Config
from pipeline.config.in_memory import DOCUMENTS
from pipeline.config.rules import is_submitted, runs_locally, runs_on_ray
from pipeline.datasets.manifest import load_dataset
from pipeline.inspection import summary
from pipeline.inspection.decoding import FeatureDecoder, RecordKind
from pipeline.inspection.show import sample_lines
from pipeline.planning.dry_run import dry_run_report, sample_warnings
from pipeline.planning.existing import check_free, up_to_date_dataset
from pipeline.planning.inputs import Corpus
from pipeline.planning.plan import Plan, make_plan, with_streams_copied
from pipeline.planning.prepare import PreparedJob, prepare_job
from pipeline.planning.preview import sample_records
from pipeline.readers.python_documents import callers_errors_unwrapped
from pipeline.runtime.beam.in_process import InProcessRun
from pipeline.runtime.beam.logs import logging_left_alone
from pipeline.runtime.beam.options import check_runner, parse_beam_flags
from pipeline.runtime.beam.submit import run_remotely
from pipeline.runtime.job import TaskContext
from pipeline.runtime.local.executor import WORKER_MODULES, LocalExecutor
from pipeline.runtime.local.pool import ProcessPool, cores, worker_limit
from pipeline.runtime.ray.executor import RayExecutor, check_ray, driver_process
from pipeline.stages.commit.manifest import dataset_settings
from pipeline.tokenization.load import speed_advice, thread_limit_restored

SMALL_INPUT_BYTES = 8 << 20  # tokenized sooner than workers start
_DRY_RUN_STREAM_BYTES = 64 << 20


def run(config: Config, *, documents: Iterable[Any] | None = None) -> dict[str, Any]:
    """Makes a dataset and returns its manifest.

    `documents` takes the place of `config.input_dir`: any iterable of strings, or of mappings with the fields
    that a JSON record would have; or a pandas DataFrame or an Arrow table, which is read by rows. It is read once.

    With `dry_run` the result is the estimate. If a remote job is left running, it is an empty dictionary.
    Raises `SettingsError`, `DataError`, or their base, `PipelineError`.
    """
    if not isinstance(config, Config):
        raise SettingsError(f"run takes a Config, not a {type(config).__name__}", "Pass pipeline.Config(**settings).")
    if documents is not None:
        if config.input_dir or isinstance(documents, str | bytes | Mapping | os.PathLike):
            raise SettingsError(
                "documents= takes an iterable of documents, in place of input_dir",
                "Give one of the two. For a single text pass [text]; for a DatasetDict, one of its splits. "
                "To mix documents with files, put Input(documents=...) in input_dir.",
            )
        config = replace(config, input_dir=[DOCUMENTS])
    with Console(config) as console, callers_errors_unwrapped():
        return Launcher(config, console, () if documents is None else documents).run().result


class Launcher:
    """Plans one run, starts its workers and waits for it.

    Args:
        documents: Those of `run(documents=...)`.
        sizes: How the work is cut. Tests make the pieces smaller.
        owns_process: Whether this process runs no other code of the user's, as on the command line.
    """

    def __init__(
        self,
        config: Config,
        console: Console,
        documents: Iterable[Any] = (),
        sizes: Sizes | None = None,
        owns_process: bool = False,
    ) -> None:
        self._config = config
        self._console = console
        self._documents = documents
        self._sizes = sizes or Sizes()
        self._owns_process = owns_process
        self._started = time.monotonic()
        self._pool: ProcessPool | None = None
        self._on_exit = ExitStack()

    def run(self) -> summary.Outcome:
        config = self._config
        with (
            run_failures_explained(),
            logging_left_alone(),
            thread_limit_restored(),
            storage.using(config.storage_flags),
            self._on_exit,
        ):
            plan = self._plan()
            if config.dry_run:
                return self._dry_run(plan)
            with prepare_job(plan, config.storage_flags, self._documents) as prepared:
                return self._make(prepared)

    def _plan(self) -> Plan:
        problems = Problems()
        if self._config.beam_options:
            parse_beam_flags(self._config.beam_options)
        if is_submitted(self._config.runner):
            check_runner(self._config, problems)
        elif runs_on_ray(self._config.runner):
            check_ray(self._config, problems)
            if not problems and not self._config.dry_run:  # it imports Ray while the plan is being made
                self._pool = self._on_exit.enter_context(driver_process())
        return make_plan(self._config, self._sizes, problems, self._start_workers)

    def _start_workers(self, corpus: Corpus) -> None:
        """Starts the pool if the run wants one. Its workers import their code while the plan is still being made."""
        config = self._config
        model_bytes = sum(corpus.models.values())
        workers = config.processes or (worker_limit(model_bytes) if corpus.size > SMALL_INPUT_BYTES else 1)
        # A function must not see this process's modules with one worker, and fresh ones with two.
        uses_modules = any(not spec.is_self_contained for found in corpus.inputs for spec in found.source.filters)
        needs_pool = workers > 1 or (uses_modules and not self._owns_process)
        if self._pool is None and needs_pool and runs_locally(config.runner) and not config.dry_run:
            pool = ProcessPool(workers, config.storage_flags, preload=WORKER_MODULES)
            self._pool = self._on_exit.enter_context(pool)

    def _dry_run(self, plan: Plan) -> summary.Outcome:
        with tempfile.TemporaryDirectory() as scratch:
            plan = with_streams_copied(plan, scratch, self._documents, _DRY_RUN_STREAM_BYTES)
        if not up_to_date_dataset(plan):
            check_free(plan)
        _announce(plan)
        for warning in sample_warnings(plan):
            events.warn(warning)
        report = dry_run_report(plan, self._config.processes or cores())
        shown = _shown_records(plan) if self._config.show else []
        return summary.Outcome(
            report | ({"shown": "\n".join(shown)} if shown else {}), [*shown, *summary.of_estimate(report)], []
        )

    def _make(self, prepared: PreparedJob) -> summary.Outcome:
        config = self._config
        if prepared.existing:
            up_to_date = not prepared.was_just_committed
            return summary.of_dataset(prepared.existing.manifest, config.output_dir, None, up_to_date=up_to_date)
        plan = prepared.plan
        work = plan.job.work
        _announce(plan)
        manifest_path = plan.destination.manifest
        if not self._execute(prepared):
            return summary.Outcome({}, [f"The job is handed over. It is done when {manifest_path} exists."], [])
        if not config.keep_work_dir and work.is_shared():
            events.warn(
                f"The tokens in {printable(work.root)} are kept, since an unfinished job for another output may need "
                "them. If you have given that job up, delete the folder."
            )
        seconds = None if self._console.saw_reused_work else time.monotonic() - self._started
        manifest = load_dataset(manifest_path).manifest
        return summary.of_dataset(manifest, config.output_dir, seconds, warnings_shown=len(plan.job.warnings))

    def _execute(self, prepared: PreparedJob) -> bool:
        """Runs the stages that an earlier run has not finished. Returns False if a remote job is left running."""
        config = self._config
        plan = prepared.plan
        handle = prepared.handle
        stages = prepared.remaining_stages
        checkpoint = prepared.checkpoint
        for stage in prepared.finished_stages:
            events.emit(events.Advanced(stage.name, 0, reused=True))
        if is_submitted(config.runner):
            return run_remotely(config, handle, stages, checkpoint)
        self._start_workers(plan.corpus)  # its streams may have turned out to be large
        pool = self._pool
        with self._on_exit:  # the workers must end before the lock is given up
            context = TaskContext(plan.job, plan.objective)
            if pool and runs_on_ray(config.runner):
                inputs = {found.files[0].name: found.files[0].path for found in plan.corpus.inputs if found.files}
                on_ray = RayExecutor(context, handle, plan.stages, pool, sum(plan.corpus.models.values()))
                on_ray.run_stages(stages, checkpoint, inputs)
                return True
            executor = LocalExecutor(context, handle, plan.stages, pool, config.processes or cores())
            with InProcessRun(handle.run_id, stages, checkpoint) as beam_run:
                if pool:
                    executor.run_ahead(stages[0], checkpoint)
                beam_run.serve(executor)
        return True


def _shown_records(plan: Plan) -> list[str]:
    """The lines of --show."""
    config = plan.job.config
    objective, total, records = sample_records(plan.sample, plan.objective, config.show)
    kind = RecordKind(
        display=objective.display,
        conversion=objective.conversion,
        kept={name: objective.record_features[name] for name in config.keep_fields},
        labels=objective.label_names,
        separator=objective.info.separator,
        settings=dataset_settings(config, objective),
    )
    decoder = FeatureDecoder(kind, None if objective.writes_text else plan.tokenizer)
    return list(sample_lines(decoder, records, total)) or ["The sample gives no record to show.", ""]


def _announce(plan: Plan) -> None:
    """Says what the run is about to do, and what is known to be amiss."""
    job = plan.job
    estimate = plan.estimate
    files = sum(size.files for size in job.input_sizes)
    separator = plan.objective.tokenizer.decode(job.tokenizer_info.separator)
    events.info(summary.opening(job.config, files, plan.corpus.size, job.tokenizer_info, separator))
    if advice := speed_advice(job.tokenizer_info, sum(expected.tokens for expected in plan.sample.estimates)):
        events.info(advice)
    space_warnings = plan.destination.space_warnings(estimate.work_bytes, estimate.shard_bytes, estimate.peak_bytes)
    for warning in (*job.warnings, *space_warnings):
        events.warn(str(warning))
