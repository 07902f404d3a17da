"""What the launcher decided, as every worker sees it. It is saved in the work folder, so the graph stays small."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from pipeline import storage
from pipeline.config import Config
from pipeline.config.sources import Source
from pipeline.hashing import from_json
from pipeline.manifest import DatasetWarning
from pipeline.objectives import objective_for
from pipeline.objectives.base import Objective
from pipeline.readers.selection import PassedOver
from pipeline.tokenization.load import load_tokenizer
from pipeline.tokenizer import TokenizerInfo


@dataclass(frozen=True)
class Job:
    config: Config
    sources: list[Source]
    source_files: list[tuple[int, int]]  # how many each has, and their bytes
    tokenizer: TokenizerInfo
    output: str
    work: str
    fingerprint: str  # of everything that decides the dataset
    encoding_key: str  # of the settings and versions that decide a unit's tokens
    run_key: str  # of the fingerprint, the versions and the steps
    steps: list[str]
    passed_over: PassedOver
    findings: list[DatasetWarning]
    versions: dict[str, str]

    def path(self, *names: str) -> str:
        return storage.join(self.work, *names)

    @property
    def own_folder(self) -> str:
        """For the files that only this job can use."""
        return f"job-{self.run_key}"


class Worker(NamedTuple):
    """What a task runs with."""

    job: Job
    objective: Objective
    threads: int = 1


@functools.lru_cache(1)
def load_worker(job_path: str, run_id: str) -> Worker:
    """Once in each process, for each run."""
    job: Job = from_json(storage.read_bytes(job_path), Job)
    model = storage.read_bytes(job.path(job.own_folder, "encoder"))
    encoder = load_tokenizer(model, job.tokenizer, job.config.on_special_token == "parse")
    return Worker(job, objective_for(job.config, job.tokenizer, encoder))
