"""Planning: from settings to a frozen `Plan`. It checks all that can be checked before the work, and writes nothing."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from pipeline import storage
from pipeline.config import Config
from pipeline.config.in_memory import tokenizer_name
from pipeline.config.rules import has_weights
from pipeline.containers import CONTAINERS
from pipeline.errors import Problems
from pipeline.hashing import fingerprint, json_bytes
from pipeline.objectives import OBJECTIVES
from pipeline.objectives.base import AnyObjective
from pipeline.planning import fingerprints
from pipeline.planning.destination import Destination
from pipeline.planning.estimate import Estimate, estimate_job
from pipeline.planning.filters import with_filters, with_function_names
from pipeline.planning.id_field import check_id_field
from pipeline.planning.infer_types import with_types
from pipeline.planning.inputs import Corpus, find_corpus
from pipeline.planning.sampling import Sample, sample_corpus
from pipeline.runtime.job import InputSize, Job
from pipeline.runtime.stage import AnyStage
from pipeline.sizes import Sizes
from pipeline.stages import stages_of
from pipeline.stages.clean_up import CleanUp
from pipeline.stages.token_budget import check_budget
from pipeline.stages.tokenize.stage import TokenizeTask
from pipeline.stats import warnings
from pipeline.tokenization.prepare import PreparedTokenizer, prepare_tokenizer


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
        passed_over=corpus.passed_over,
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
