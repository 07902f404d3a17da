"""`WriteDataset`: a dataset from a PCollection of documents.

documents ─▶ SortDocuments ─▶ files ─▶ complete the plan ─▶ the job's stages ─▶ manifest
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import apache_beam as beam

from pipeline import storage
from pipeline.beam.dataset_transform import DatasetTransform, read_manifest, start_job
from pipeline.beam.job_options import on_worker
from pipeline.beam.sort_documents import SortDocuments
from pipeline.beam.transforms import run_stages
from pipeline.beam.user_pipeline import worker_flags
from pipeline.config.in_memory import DOCUMENTS
from pipeline.errors import SettingsError
from pipeline.hashing import from_json
from pipeline.manifest import existing_dataset
from pipeline.planning.existing import check_free
from pipeline.planning.inputs import FoundInput, copy_streams
from pipeline.planning.pending import complete_plan, save_pending, stages_for_any_size
from pipeline.planning.plan import Plan, replan
from pipeline.readers.discovery import CorpusFile
from pipeline.readers.fields import Fields
from pipeline.runtime.work_folder import WorkFolder
from pipeline.settings.filters import fields_read_by
from pipeline.stages.commit.transaction import Transaction


class WriteDataset(DatasetTransform):
    """Makes a dataset from a PCollection: `documents | WriteDataset(config)`.

    A document is a string, or a mapping or a named tuple with the fields that a JSON record would have. Pairs of
    `(key, document)` are put in the order of their keys, and other documents in the order of a hash of their content.
    The result has one element, the manifest, once the dataset is complete.
    """

    def expand(self, documents: Any) -> Any:
        self._check_input(documents)
        pipeline = documents.pipeline
        flags = worker_flags(pipeline)
        with self._planned(pipeline, replace(self._config, input_dir=[DOCUMENTS])) as plan:
            pending = self._save(plan)
        work = plan.job.work
        source = plan.job.sources[0]
        fields = Fields.of(plan.job.config, source.settings).also_reading(fields_read_by(source.filters))
        stages = stages_for_any_size(plan)

        files = documents | "Sort" >> SortDocuments(fields, work.streams, self.sizes.sorted_documents_bytes, flags)
        start = (
            pipeline | beam.Impulse() | "Plan" >> beam.Map(_start, beam.pvalue.AsIter(files), pending, stages, flags)
        )
        executor = start | "Executor" >> beam.Map(lambda start: start.executor).with_output_types(Any)
        checkpoint = start | "Checkpoint" >> beam.Map(lambda start: start.checkpoint).with_output_types(str)
        return (
            run_stages(checkpoint, stages, beam.pvalue.AsSingleton(executor))
            | "Clear" >> beam.Map(_clear, pending, work, flags)
            | "Manifest" >> beam.Map(read_manifest, plan.destination.manifest, flags)
        )

    def _check_input(self, documents: Any) -> None:
        if not isinstance(documents, beam.PCollection):
            raise SettingsError(
                "WriteDataset takes one PCollection of documents",
                "Apply it to one, and join several with beam.Flatten; or, for files, use CreateDataset.",
            )
        if self._config.input_dir:
            raise SettingsError(
                "WriteDataset takes its documents from the PCollection, in place of input_dir",
                "Leave input_dir out; or, for files, use CreateDataset.",
            )
        if not documents.is_bounded:
            raise SettingsError(
                "WriteDataset needs all the documents, and this PCollection is unbounded", "Read a bounded source."
            )

    def _save(self, plan: Plan) -> str:
        """Saves what the workers need of the plan, and returns its path."""
        job = plan.job
        with plan.destination.claimed():
            Transaction(job.work, job.config.name).finish_interrupted()
            # Only the documents can tell whether a dataset that is there is up to date.
            if not existing_dataset(job.output, job.config.name):
                check_free(plan)
            first, *others = plan.corpus.inputs
            corpus = replace(plan.corpus, inputs=[FoundInput(first.source), *others])
            if corpus.has_unread_streams:
                plan = replan(plan, copy_streams(corpus, job.config, self.sizes, (), job.work.streams, None))
            return save_pending(plan)


def _start(_: bytes, numbered_files: Any, pending: str, stages: Any, storage_flags: Any) -> Any:
    """Plans the job, now that the documents are in files."""
    files = [from_json(file, CorpusFile) for _, file in sorted(numbered_files)]
    if not files:
        raise SettingsError("the PCollection that WriteDataset got is empty", "Check what feeds it.")
    with on_worker(storage_flags):
        return start_job(complete_plan(pending, files, stages), storage_flags)


def _clear(checkpoint: str, pending: str, work: WorkFolder, storage_flags: Sequence[str]) -> str:
    """Deletes the plan and the documents. The commit has done so already, unless the dataset was up to date."""
    with on_worker(storage_flags):
        storage.delete(pending)
        work.clear_streams()
    return checkpoint
