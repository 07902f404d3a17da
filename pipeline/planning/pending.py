"""Planning in two steps, for documents that exist only once a Beam pipeline runs.

The launcher does all that needs the user's machine: it loads the tokenizer and the filters, and lists any other inputs.
It saves that as a `PendingPlan`. A worker completes the plan when the documents are in files.
"""

import posixpath
from dataclasses import dataclass, replace

from pipeline import storage
from pipeline.errors import Problems
from pipeline.hashing import from_json, json_bytes
from pipeline.manifest import DatasetWarning
from pipeline.objectives import OBJECTIVES
from pipeline.planning.destination import Destination
from pipeline.planning.infer_types import with_types
from pipeline.planning.inputs import Corpus, FoundInput
from pipeline.planning.plan import Plan, plan_from_sample
from pipeline.planning.sampling import sample_corpus
from pipeline.readers.discovery import CorpusFile
from pipeline.runtime.job import Job
from pipeline.runtime.stage import AnyStage
from pipeline.stages import ExpectedSize, stages_of
from pipeline.tokenization.load import load_tokenizer
from pipeline.tokenization.prepare import PreparedTokenizer

# With this size each sort scatters twice, which costs a small corpus little and keeps a terabyte's fan-out under 200.
_ASSUMED_SIZE = ExpectedSize(documents=2e8, token_files=1000, repeated_bytes=5e10, segments=2e8, shard_bytes=5e10)


@dataclass(frozen=True)
class PendingPlan:
    """What JSON can hold of a plan whose first input has no files yet."""

    job: Job
    other_files: list[list[CorpusFile]]  # by input, from the second
    corpus_warnings: list[DatasetWarning]
    filter_data: dict[str, bytes]
    tokens: dict[int, str]
    tokenizer_model: bytes
    tokenizer_files: dict[str, bytes]
    tokenizer_warnings: list[DatasetWarning]


def stages_for_any_size(plan: Plan) -> list[AnyStage]:
    """The stages for a graph that must be built before the corpus's size is known."""
    return stages_of(plan.objective, plan.job.sources, _ASSUMED_SIZE)


def save_pending(plan: Plan) -> str:
    """Saves the plan, and returns its path. It is named as a job, so other jobs see that the work folder is in use."""
    corpus = plan.corpus
    pending = PendingPlan(
        job=plan.job,
        other_files=[list(one.files) for one in corpus.inputs[1:]],
        corpus_warnings=corpus.warnings,
        filter_data=corpus.filter_data,
        tokens=plan.tokenizer.tokens,
        tokenizer_model=plan.tokenizer.model,
        tokenizer_files=plan.tokenizer.saved_files,
        tokenizer_warnings=plan.tokenizer.warnings,
    )
    path = plan.job.work.job_path(f"{plan.job.run_key}-pending")
    storage.write_bytes(path, json_bytes(pending))
    return path


def complete_plan(path: str, files: list[CorpusFile], stages: list[AnyStage]) -> Plan:
    """The plan that was saved at `path`, with these JSON Lines files as its first input."""
    pending: PendingPlan = from_json(storage.read_bytes(path), PendingPlan)
    job = pending.job
    config = job.config
    corpus = _corpus(pending, files)
    info = job.tokenizer_info
    tokenizer = load_tokenizer(pending.tokenizer_model, info, config.on_special_token == "parse")
    prepared = PreparedTokenizer(
        info, tokenizer, pending.tokens, pending.tokenizer_model, pending.tokenizer_files, pending.tokenizer_warnings
    )
    objective = with_types(OBJECTIVES[config.objective](config, info, tokenizer, job.sizes), corpus)
    problems = Problems()
    sample = sample_corpus(corpus, objective, problems)
    problems.raise_any()
    destination = Destination(config, job.output, posixpath.dirname(job.work.root))
    return plan_from_sample(corpus, prepared, objective, destination, sample, stages)


def _corpus(pending: PendingPlan, files: list[CorpusFile]) -> Corpus:
    job = pending.job
    first, *others = job.sources
    as_json_lines = replace(first.settings, input_format="jsonl", input_encoding="utf-8", records_field=None)
    sources = [replace(first, settings=as_json_lines), *others]
    files_by_input = [files, *pending.other_files]
    return Corpus(
        inputs=[FoundInput.of(source, own, job.sizes) for source, own in zip(sources, files_by_input, strict=True)],
        passed_over=job.passed_over,
        warnings=pending.corpus_warnings,
        filter_data=pending.filter_data,
        evaluation_files={file.path: file for file in job.evaluation_files},
    )
