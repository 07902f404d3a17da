"""The job: what the launcher decided, as every worker sees it."""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

from pipeline import storage
from pipeline.common.errors import DatasetWarning
from pipeline.common.hashing import from_json
from pipeline.common.sizes import Sizes
from pipeline.config import Config
from pipeline.config.sources import Source
from pipeline.datasets.manifest import EvaluationFile, ExcludedDataset, TableFile
from pipeline.objectives import OBJECTIVES
from pipeline.objectives.base import Objective
from pipeline.objectives.layouts import FieldTypes
from pipeline.readers.selection import UnreadFiles
from pipeline.runtime.work_folder import EDITED_TOKENS_FOLDER, TOKENS_FOLDER, WorkFolder
from pipeline.tokenization.load import load_tokenizer
from pipeline.tokenization.tokenizer import TokenizerInfo


class InputSize(NamedTuple):
    """How large one input is."""

    files: int
    bytes: int
    input_splits: int


@dataclass(frozen=True)
class Exclusions:
    """What --exclude_dataset and --exclude_ids name."""

    datasets: list[ExcludedDataset] = field(default_factory=list)
    digest_files: list[list[TableFile]] = field(default_factory=list)  # by dataset, with whole paths
    ids_version: str = ""  # a hash of the ids, under which they are among the steps' data

    @property
    def documents(self) -> int:
        return sum(dataset.documents for dataset in self.datasets)


@dataclass(frozen=True)
class Job:
    """Everything about a run that its tasks need. It is saved in the work folder, so the Beam graph stays small."""

    config: Config  # without secrets
    sizes: Sizes
    sources: list[Source]
    input_sizes: list[InputSize]
    tokenizer_info: TokenizerInfo
    tokenizer_files: list[str]  # the names in the dataset's NAME.tokenizer/
    work: WorkFolder
    fingerprint: str  # of everything that decides the dataset
    tokens_key: str  # of the settings and versions that decide an input split's tokens
    run_key: str  # of the fingerprint, the versions and the stages
    unread_files: UnreadFiles
    warnings: list[DatasetWarning]  # those that were known before the work started
    versions: dict[str, str]
    evaluation_files: list[EvaluationFile] = field(default_factory=list)  # of --decontaminate
    exclusions: Exclusions = field(default_factory=Exclusions)
    field_types: FieldTypes = field(default_factory=FieldTypes)
    has_clean_up_stages: bool = False

    @property
    def output(self) -> str:
        return self.work.output

    @property
    def folder(self) -> str:
        """The folder, inside the work folder, for the files that only this job can use."""
        return f"{self.work.own_folder}/{self.run_key}"

    @property
    def input_splits_path(self) -> str:
        return self.work.path(f"{self.folder}/input_splits.jsonl")

    @property
    def tokenizer_model_path(self) -> str:
        """The tokenizer that workers load, so that they never call the Hub."""
        return self.work.path(f"{self.folder}/tokenizer_model")

    def may_delete(self, folder: str) -> bool:
        """Whether an outdated folder may be deleted. The tokens stay for --keep_work_dir, or for another job."""
        return folder not in (TOKENS_FOLDER, EDITED_TOKENS_FOLDER) or not (
            self.config.keep_work_dir or self.work.is_shared()
        )

    def results_folder(self, stage_name: str) -> str:
        """Where a cluster's workers leave the results of a stage's tasks."""
        return f"{self.folder}/{stage_name}.results"

    @property
    def step_data_folder(self) -> str:
        """Where each step's data is, under its version."""
        return self.work.path(f"{self.folder}/steps")

    def tokenizer_file_path(self, name: str) -> str:
        return self.work.path(f"{self.folder}/tokenizer/{name}")


class TaskContext(NamedTuple):
    """What a stage plans, runs and finishes with."""

    job: Job
    objective: Objective
    threads: int = 1  # that one task may use


@functools.lru_cache(4)  # the jobs of one Beam pipeline take turns on a worker
def load_context(job_path: str, run_id: str) -> TaskContext:
    """Loads a saved job and its tokenizer, once in each worker process for each run."""
    job: Job = from_json(storage.read_bytes(job_path), Job)
    model = storage.read_bytes(job.tokenizer_model_path)
    tokenizer = load_tokenizer(model, job.tokenizer_info, job.config.on_special_token == "parse")
    objective = OBJECTIVES[job.config.objective](job.config, job.tokenizer_info, tokenizer, job.sizes, job.field_types)
    return TaskContext(job, objective)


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
