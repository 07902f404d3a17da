"""Planning: from settings to a frozen `Plan`. It checks all that can be checked before the work, and writes nothing.

The launcher does all that needs the user's machine: it loads the tokenizer and the filters, and lists any other inputs.
It saves that as a `PendingPlan`. A worker completes the plan when the documents are in files.
"""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pipeline import storage
from pipeline.common.errors import DatasetWarning, Problems
from pipeline.common.hashing import fingerprint, from_json, json_bytes
from pipeline.common.sizes import Sizes
from pipeline.config import Config
from pipeline.config.in_memory import tokenizer_name
from pipeline.config.rules import has_weights
from pipeline.datasets.containers import CONTAINERS
from pipeline.objectives import OBJECTIVES
from pipeline.objectives.base import AnyObjective
from pipeline.planning import fingerprints
from pipeline.planning.destination import Destination
from pipeline.planning.estimate import Estimate, estimate_job
from pipeline.planning.id_field import check_id_field
from pipeline.planning.infer_types import with_types
from pipeline.planning.inputs import Corpus, FoundInput, find_corpus
from pipeline.planning.sampling import Sample, sample_corpus
from pipeline.planning.steps import with_filters, with_function_names
from pipeline.readers.discovery import CorpusFile
from pipeline.runtime.job import InputSize, Job
from pipeline.runtime.stage import AnyStage
from pipeline.stages import ExpectedSize, stages_of, warnings
from pipeline.stages.clean_up import CleanUp
from pipeline.stages.token_budget import check_budget
from pipeline.stages.tokenize.stage import TokenizeTask
from pipeline.tokenization.load import load_tokenizer
from pipeline.tokenization.prepare import PreparedTokenizer, prepare_tokenizer

# With this size each sort scatters twice, which costs a small corpus little and keeps a terabyte's fan-out under 200.
_ASSUMED_SIZE = ExpectedSize(documents=2e8, token_files=1000, repeated_bytes=5e10, segments=2e8, shard_bytes=5e10)


@dataclass(frozen=True)
class Plan:
    """All that a run is going to do. If the corpus has unread streams, `replan` must follow once they are copied."""

    corpus: Corpus
    tokenizer: PreparedTokenizer
    objective: AnyObjective
    destination: Destination
    sample: Sample
    estimate: Estimate
    stages: list[AnyStage]
    job: Job


def make_plan(
    config: Config, sizes: Sizes, problems: Problems, on_corpus_found: Callable[[Corpus], object] = lambda _: None
) -> Plan:
    """Plans a run, or raises one error with all the mistakes, those that `problems` has already among them.

    `on_corpus_found` is called before the tokenizer is loaded, so that the caller can start its workers meanwhile.
    """
    corpus = with_filters(find_corpus(config, sizes, problems), config, sizes, problems)
    on_corpus_found(corpus)
    config = with_function_names(config)
    if config.shuffle is None:
        config = replace(config, shuffle=has_weights(config))  # inputs laid end to end are no mixture
    destination = Destination.of(config)
    destination.check_usable(problems)
    with problems.gathering():
        CONTAINERS[config.output_format].check_installed()
    with problems.gathering():
        objective_class = OBJECTIVES[config.objective]
        tokenizer = prepare_tokenizer(config, objective_class.tokenizer_needs(config))
        objective = with_types(objective_class(config, tokenizer.info, tokenizer.tokenizer, sizes), corpus)
        check_budget(objective, problems)
        sample = sample_corpus(corpus, objective, problems)
    problems.raise_any()
    return plan_from_sample(corpus, tokenizer, objective, destination, sample)


def replan(plan: Plan, corpus: Corpus) -> Plan:
    """The plan for the same settings, on the corpus whose streams have been copied."""
    problems = Problems()
    objective = with_types(plan.objective, corpus)
    sample = sample_corpus(corpus, objective, problems)
    problems.raise_any()
    return plan_from_sample(corpus, plan.tokenizer, objective, plan.destination, sample)


def plan_from_sample(
    corpus: Corpus,
    tokenizer: PreparedTokenizer,
    objective: AnyObjective,
    destination: Destination,
    sample: Sample,
    stages: list[AnyStage] | None = None,
) -> Plan:
    """The plan for a corpus that has been sampled. `stages` are those of a Beam graph that is built already."""
    check_id_field(corpus, objective)
    config = _without_secrets(objective.config)
    sources = [replace(one.source, settings=_public(one.source.settings)) for one in corpus.inputs]
    estimate = estimate_job(corpus, sample, objective)
    stages = stages or stages_of(objective, sources, estimate.tokenized)
    versions = fingerprints.versions(tokenizer.info.engine)
    dataset = fingerprints.dataset_fingerprint(config, corpus, objective)
    tokens_key = fingerprints.tokens_key(config, objective, versions)
    versions |= fingerprints.container_versions(config)
    job = Job(
        config=config,
        sizes=objective.sizes,
        sources=sources,
        input_sizes=[InputSize(len(one.files), one.size, len(one.splits)) for one in corpus.inputs],
        tokenizer_info=tokenizer.info,
        tokenizer_files=sorted(tokenizer.saved_files),
        work=destination.work,
        fingerprint=dataset,
        tokens_key=tokens_key,
        run_key=fingerprint(dataset, tokens_key, versions, objective.sizes, list(map(repr, stages)))[:16],
        unread_files=corpus.unread_files,
        warnings=[
            *corpus.warnings,
            *tokenizer.warnings,
            *(sample.reader_warnings[kind] for kind in sorted(sample.reader_warnings)),
            *warnings.about_settings(objective),
            *warnings.about_sample(objective, sample.texts),
        ],
        versions=versions,
        evaluation_files=list(corpus.evaluation_files.values()),
        field_types=objective.field_types,
        has_clean_up_stages=any(isinstance(stage, CleanUp) for stage in stages),
    )
    return Plan(corpus, tokenizer, objective, destination, sample, estimate, stages, job)


def _public(entry: Any) -> Any:
    """A path or an `Input` without its documents, or the password or signature that a web address may carry."""
    if isinstance(entry, str):
        return storage.without_secrets(entry)
    evaluation_paths = entry.decontaminate and list(map(_public, entry.decontaminate))
    return replace(entry, path=_public(entry.path), decontaminate=evaluation_paths, documents=None)


def _without_secrets(config: Config) -> Config:
    return replace(
        config,
        input_dir=list(map(_public, config.input_dir)),
        validation_input=list(map(_public, config.validation_input)),
        decontaminate=list(map(_public, config.decontaminate)),
        encoder_path=_public(tokenizer_name(config.encoder_path)),
        beam_options=(),
    )


def save_job(plan: Plan) -> None:
    """Writes the job to the work folder, with the input splits and the tokenizer that its tasks need."""
    job = plan.job
    # First, since it also tells other jobs that this work folder is in use.
    storage.write_bytes(job.work.job_path(job.run_key), json_bytes(job))
    with storage.create(job.input_splits_path) as file:
        for number, one in enumerate(plan.corpus.inputs):
            file.writelines(json_bytes(TokenizeTask(number, split)) + b"\n" for split in one.splits)
    for version, data in plan.corpus.filter_data.items():
        storage.write_bytes(job.filter_data_path(version), data)
    for name, content in plan.tokenizer.saved_files.items():
        storage.write_bytes(job.tokenizer_file_path(name), content)
    storage.write_bytes(job.tokenizer_model_path, plan.tokenizer.model)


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
        unread_files=job.unread_files,
        warnings=pending.corpus_warnings,
        filter_data=pending.filter_data,
        evaluation_files={file.path: file for file in job.evaluation_files},
    )
