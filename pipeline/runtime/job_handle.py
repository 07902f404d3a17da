"""The job handle: all that the Beam graph and the workers are told about a job."""

from dataclasses import dataclass, field

from pipeline.runtime.job import TaskContext, load_context
from pipeline.runtime.work_folder import WorkFolder


@dataclass(frozen=True)
class JobHandle:
    """Where a saved job is. Its size does not grow with the corpus."""

    work: WorkFolder
    name: str  # the dataset's
    fingerprint: str
    run_key: str
    run_id: str  # new for each launch, so that a process that lives on does not take an earlier job for this one
    storage_flags: tuple[str, ...] = field(repr=False)  # they may hold credentials, so a handle is never stored

    @property
    def job_path(self) -> str:
        return self.work.job_path(self.run_key)

    def load(self) -> TaskContext:
        return load_context(self.job_path, self.run_id)
