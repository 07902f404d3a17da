"""`CreateDataset`: the whole job, inside a user's pipeline."""

from typing import Any

import apache_beam as beam

from pipeline.common.errors import SettingsError
from pipeline.planning.existing import check_free, up_to_date_dataset
from pipeline.planning.inputs import copy_streams
from pipeline.planning.plan import Plan, replan
from pipeline.runtime.beam.graph import RunJob
from pipeline.stages.commit.transaction import Transaction
from pipeline.transforms.base import DatasetTransform, Start, read_manifest, start_job
from pipeline.transforms.user_pipeline import worker_flags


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
        flags = worker_flags(begin.pipeline)
        with self._planned(begin.pipeline, self._config) as plan:
            plan, (executor, checkpoint) = self._start(plan, flags)
        stages = [stage for stage in plan.stages if stage.name not in executor.finished]
        committed = begin | "Stages" >> RunJob(stages, checkpoint, executor)
        return committed | "Manifest" >> beam.Map(read_manifest, plan.destination.manifest, flags)

    def _start(self, plan: Plan, flags: tuple[str, ...]) -> tuple[Plan, Start]:
        work = plan.job.work
        transaction = Transaction(work, self._config.name)
        if not transaction.is_left_to_clear() and up_to_date_dataset(plan):
            plan.destination.clear_dead_locks()
            return plan, start_job(plan, flags)  # without the claim, which a read-only disk would refuse
        with plan.destination.claimed():
            transaction.finish_interrupted()
            if plan.corpus.has_unread_streams:
                check_free(plan)  # before they are used up
                plan = replan(plan, copy_streams(plan.corpus, self._config, self.sizes, (), work.streams, None))
            start = start_job(plan, flags)
            if len(start.executor.finished) == len(plan.stages):
                work.clear_streams()
            return plan, start
