"""One run, from settings to manifest: check, plan, execute."""

import os
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from pipeline import events, storage
from pipeline.beam import submit as remote
from pipeline.beam.checks import check_runner
from pipeline.beam.importing import import_beam
from pipeline.beam.options import parse_beam_flags
from pipeline.config import Config
from pipeline.config.rules import runs_locally
from pipeline.console import summary
from pipeline.console.terminal import Console
from pipeline.errors import Problems, SettingsError, run_failures_explained
from pipeline.local import machine
from pipeline.local.executor import logging_left_alone, run_in_process
from pipeline.local.pool import WorkerPool
from pipeline.manifest import Manifest, load_dataset
from pipeline.objectives import objective_for
from pipeline.objectives.base import Objective
from pipeline.planning import inputs as survey
from pipeline.planning.destination import Destination
from pipeline.planning.dry_run import dry_run_report
from pipeline.planning.estimate import estimate
from pipeline.planning.plan import make_job, save_job, without_secrets
from pipeline.readers.python_documents import CallersError
from pipeline.readers.read_once import DOCUMENTS
from pipeline.runtime.job import Job
from pipeline.runtime.job_handle import Ticket
from pipeline.runtime.stage import STREAM_COPIES, finished_steps
from pipeline.stages.commit.transaction import finish_publishing
from pipeline.stages.token_budget import check_budget
from pipeline.stats import warnings as findings
from pipeline.stats.build_manifest import dataset_settings
from pipeline.tokenization.load import thread_limit_restored
from pipeline.tokenization.prepare import PreparedTokenizer, prepare_tokenizer
from pipeline.tokenizer import TokenizerNeeds

_TOKENIZER_NEEDS = {
    "mlm": TokenizerNeeds(separator=False, written_roles=("cls", "bos", "sep", "eos", "mask")),
    "span_corruption": TokenizerNeeds(sentinels=True, written_roles=("eos",)),
    "sft": TokenizerNeeds(chat_template=True),
}

SMALL_INPUT_BYTES = 8 << 20
_DRY_RUN_STREAM_BYTES = 64 << 20


def run(config: Config, *, documents: Iterable[Any] | None = None) -> dict[str, Any]:
    """Makes a dataset and returns its manifest.

    `documents` takes the place of `config.input_dir`: any iterable of strings, or of mappings with the fields
    that a JSON record would have. It is read once.

    With `dry_run` the result is the estimate. If a remote job is left running, it is an empty dictionary.
    Raises `SettingsError`, `DataError`, or their base, `PipelineError`.
    """
    if not isinstance(config, Config):
        raise SettingsError(f"run takes a Config, not a {type(config).__name__}", "Pass pipeline.Config(**settings).")
    with Console(config) as console:
        try:
            return Launch(config, documents, console, owns_process=False).run().result
        except CallersError as carrier:
            raise carrier.args[0] from None


class Launch:
    def __init__(self, config: Config, documents: Iterable[Any] | None, console: Console, owns_process: bool) -> None:
        if documents is not None:
            if config.input_dir or isinstance(documents, str | bytes | Mapping | os.PathLike):
                raise SettingsError(
                    "documents= takes an iterable of documents, in place of input_dir",
                    "Give one of the two. For a single text pass [text]; for a DatasetDict, one of its splits.",
                )
            config = replace(config, input_dir=[DOCUMENTS])
        self._config, self._documents, self._console = config, () if documents is None else documents, console
        self._destination, self._cleanup = Destination.of(config), ExitStack()
        self._pool: WorkerPool | None = None
        self._owns_process = owns_process
        self._started = time.monotonic()

    def run(self) -> summary.Outcome:
        with (
            run_failures_explained(),
            storage.using(self._config.beam_options),
            logging_left_alone(),
            thread_limit_restored(),
            ExitStack() as claim,
            self._cleanup,
        ):
            corpus, tokenizer, objective = self._check()
            if self._config.dry_run:
                return self._dry_run(corpus, objective)
            # The claim is let go only after the workers have ended.
            claim.enter_context(self._destination.claimed())
            return self._make(corpus, tokenizer, objective)

    def _check(self) -> tuple[survey.Corpus, PreparedTokenizer, Objective]:
        """Reports, all at once, whatever can be known before any work starts."""
        config, problems = self._config, Problems()
        if config.beam_options:
            parse_beam_flags(config.beam_options)
        if not runs_locally(config):
            check_runner(config, problems)
        corpus = survey.find_corpus(config, problems)
        self._destination.check_usable(problems)
        if not problems and not config.dry_run and (config.processes or not corpus.unread_streams):
            self._start_workers(corpus)
        with problems.gathering():
            tokenizer = prepare_tokenizer(config, _TOKENIZER_NEEDS.get(config.objective))
            objective = objective_for(config, tokenizer.info, tokenizer.tokenizer)
            check_budget(objective, problems)
            corpus.findings += findings.about_settings(objective)
            self._statistics = survey.sample_corpus(corpus, list(range(len(corpus.sources))), objective, problems)
        problems.raise_any()
        return corpus, tokenizer, objective

    def _workers(self, corpus: survey.Corpus) -> int:
        return self._config.processes or (machine.worker_limit() if corpus.size > SMALL_INPUT_BYTES else 1)

    def _start_workers(self, corpus: survey.Corpus) -> None:
        """Early, so that Beam is imported on another core while we plan."""
        if runs_locally(self._config) and self._workers(corpus) > 1 and not self._pool:
            pool = WorkerPool(self._workers(corpus), self._config.beam_options, self._uses_clouds(corpus))
            self._pool = self._cleanup.enter_context(pool)

    def _uses_clouds(self, corpus: survey.Corpus) -> bool:
        inputs = (source.settings.path for source in corpus.sources)
        return any(map(storage.is_remote, (self._destination.output, self._destination.work, *inputs)))

    def _read_streams(self, corpus: survey.Corpus, objective: Objective, folder: str, limit: int | None) -> None:
        if corpus.unread_streams:
            survey.read_streams(corpus, self._config, self._documents, folder, limit)
            problems = Problems()
            self._statistics.add(survey.sample_corpus(corpus, corpus.unread_streams, objective, problems))
            problems.raise_any()

    def _announce(self, corpus: survey.Corpus, objective: Objective) -> None:
        files = sum(map(len, corpus.files))
        separator = objective.encoder.decode(objective.tokenizer.separator)
        events.info(summary.opening(self._config, files, corpus.size, objective.tokenizer, separator))
        needs = estimate(corpus, objective)
        for finding in (*corpus.findings, *self._destination.space_warnings(needs.work_bytes, needs.shard_bytes)):
            events.warn(str(finding))

    def _dry_run(self, corpus: survey.Corpus, objective: Objective) -> summary.Outcome:
        with tempfile.TemporaryDirectory() as scratch:
            self._read_streams(corpus, objective, scratch, _DRY_RUN_STREAM_BYTES)
        job, existing = make_job(corpus, objective, self._destination), self._destination.existing()
        if not self._destination.is_up_to_date(existing, job.fingerprint):
            self._destination.check_free(existing, dataset_settings(job.config, objective), job.fingerprint)
        self._announce(corpus, objective)
        cores = self._config.processes or machine.cores()
        report = dry_run_report(job, corpus, objective, self._statistics, cores)
        return summary.Outcome(report, summary.of_estimate(report), [])

    def _make(self, corpus: survey.Corpus, tokenizer: PreparedTokenizer, objective: Objective) -> summary.Outcome:
        config, destination = self._config, self._destination
        was_finished_now = finish_publishing(destination.work, destination.output)
        existing, settings = destination.existing(), dataset_settings(without_secrets(config), objective)
        if corpus.unread_streams:  # before they are used up
            destination.check_free(existing, settings, None)
            self._read_streams(corpus, objective, storage.join(destination.work, STREAM_COPIES), None)
        job = make_job(corpus, objective, destination)
        if existing and destination.is_up_to_date(existing, job.fingerprint):
            # Kept tokens, and the work of an interrupted --overwrite, stay for the run that wants them.
            storage.delete_folder(storage.join(destination.work, STREAM_COPIES))
            storage.delete_if_empty(destination.work)
            return summary.of_dataset(existing.manifest, config.output_dir, None, up_to_date=not was_finished_now)
        destination.check_free(existing, settings, job.fingerprint)
        self._announce(corpus, objective)
        if not self._execute(job, corpus, tokenizer):
            return summary.Outcome({}, [f"The job is handed over. It is done when {destination.manifest} exists."], [])
        manifest: Manifest = load_dataset(destination.manifest).manifest
        seconds = None if self._console.saw_reused_work else time.monotonic() - self._started
        return summary.of_dataset(manifest, config.output_dir, seconds, warnings_shown=len(job.findings))

    def _execute(self, job: Job, corpus: survey.Corpus, tokenizer: PreparedTokenizer) -> bool:
        config, is_local = self._config, runs_locally(self._config)
        self._start_workers(corpus)
        ticket = Ticket(
            job_path=save_job(job, corpus, tokenizer),
            run_id=os.urandom(8).hex(),
            fingerprint=job.fingerprint,
            work=job.work,
            output=job.output,
            manifest=self._destination.manifest,
            steps=job.steps,
            finished_steps=finished_steps(job),
            workers=self._workers(corpus) if is_local else None,
            cores=config.processes or machine.cores(),
            storage_flags=storage.client_flags(config.beam_options),
        )
        for step in job.steps[: ticket.finished_steps]:
            events.emit(events.Advanced(step, 0, reused=True))
        if not is_local:
            return remote.run_remotely(config, ticket)
        if self._pool:
            self._pool.run(ticket)
        else:
            if self._owns_process:
                import_beam(without_clouds=not self._uses_clouds(corpus))
            run_in_process(ticket, config.beam_options)
        return True
