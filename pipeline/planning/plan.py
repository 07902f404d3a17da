"""Planning: from settings to a frozen `Plan`. It checks all that can be checked before the work, and writes nothing."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from pipeline import storage
from pipeline.common.errors import Problems
from pipeline.common.hashing import fingerprint
from pipeline.common.sizes import Sizes
from pipeline.config import Config
from pipeline.config.in_memory import tokenizer_name
from pipeline.config.rules import has_weights
from pipeline.datasets.containers import CONTAINERS
from pipeline.objectives import OBJECTIVES
from pipeline.objectives.base import Objective
from pipeline.planning import fingerprints
from pipeline.planning.advice import advice_for
from pipeline.planning.destination import Destination
from pipeline.planning.estimate import Estimate, estimate_job
from pipeline.planning.exclusions import with_exclusions
from pipeline.planning.infer_types import with_types
from pipeline.planning.inputs import Corpus, copy_streams, find_corpus
from pipeline.planning.sample_checks import tokenizer_loss_warnings, warnings_about_settings
from pipeline.planning.sampling import Sample, sample_corpus
from pipeline.planning.steps import lacks_a_template, with_function_names, with_steps
from pipeline.runtime.job import InputSize, Job
from pipeline.runtime.stage import AnyStage
from pipeline.stages import stages_of
from pipeline.stages.clean_up import CleanUp
from pipeline.stages.token_budget import check_budget
from pipeline.tokenization.prepare import PreparedTokenizer, prepare_tokenizer


@dataclass(frozen=True)
class Plan:
    """All that a run is going to do. If the corpus has unread streams, `with_streams_copied` must follow."""

    corpus: Corpus
    tokenizer: PreparedTokenizer
    objective: Objective
    destination: Destination
    sample: Sample
    estimate: Estimate
    stages: list[AnyStage]
    job: Job


def make_plan(
    config: Config, sizes: Sizes, problems: Problems, on_corpus_found: Callable[[Corpus], object] = lambda _: None
) -> Plan:
    """Plans a run. Raises one error that lists every mistake, including those already in `problems`.

    `on_corpus_found` is called before the tokenizer is loaded, so that the caller can start its workers meanwhile.
    """
    corpus = with_steps(find_corpus(config, sizes, problems), config, sizes, problems)
    on_corpus_found(corpus)
    corpus = with_exclusions(corpus, config, problems)
    config = with_function_names(config)
    if config.shuffle is None:
        config = replace(config, shuffle=has_weights(config))  # inputs laid end to end are no mixture
    destination = Destination.of(config)
    destination.check_usable(problems)
    with problems.gathering():
        CONTAINERS[config.output_format].check_installed()
    with problems.gathering():
        tokenizer = prepare_tokenizer(config, OBJECTIVES[config.objective].tokenizer_needs(config))
        objective, sample = _objective_and_sample(config, sizes, corpus, tokenizer, problems)
    problems.raise_any()
    return plan_from_sample(corpus, tokenizer, objective, destination, sample)


def replan(
    corpus: Corpus,
    tokenizer: PreparedTokenizer,
    destination: Destination,
    sizes: Sizes,
    stages: list[AnyStage] | None = None,
) -> Plan:
    """Plans a run again, once the documents that could not be sampled at first are in files."""
    problems = Problems()
    objective, sample = _objective_and_sample(destination.config, sizes, corpus, tokenizer, problems)
    problems.raise_any()
    return plan_from_sample(corpus, tokenizer, objective, destination, sample, stages)


def with_streams_copied(plan: Plan, folder: str, documents: Iterable[Any] = (), limit: int | None = None) -> Plan:
    """The plan after each unread stream has been copied to a file. The arguments are those of `copy_streams`."""
    if not plan.corpus.has_unread_streams:
        return plan
    sizes = plan.job.sizes
    corpus = copy_streams(plan.corpus, plan.objective.config, sizes, documents, folder, limit)
    return replan(corpus, plan.tokenizer, plan.destination, sizes)


def _objective_and_sample(
    config: Config, sizes: Sizes, corpus: Corpus, tokenizer: PreparedTokenizer, problems: Problems
) -> tuple[Objective, Sample]:
    """Builds the objective, with the field types that the corpus shows, and runs it on a sample."""
    objective = OBJECTIVES[config.objective](config, tokenizer.info, tokenizer.tokenizer, sizes)
    objective = with_types(objective, corpus)
    check_budget(objective, problems)
    if lacks_a_template(corpus):  # the records would seem to lack its field
        problems.raise_any()
    return objective, sample_corpus(corpus, objective, problems, functools.partial(advice_for, objective, tokenizer))


def plan_from_sample(
    corpus: Corpus,
    tokenizer: PreparedTokenizer,
    objective: Objective,
    destination: Destination,
    sample: Sample,
    stages: list[AnyStage] | None = None,
) -> Plan:
    """The plan for a corpus that has been sampled. `stages` are those of a Beam graph that is built already."""
    config = _without_secrets(objective.config)
    sources = [replace(found.source, settings=_public(found.source.settings)) for found in corpus.inputs]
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
        input_sizes=[InputSize(len(found.files), found.size, len(found.input_splits)) for found in corpus.inputs],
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
            *warnings_about_settings(objective),
            *tokenizer_loss_warnings(objective, sample.texts),
        ],
        versions=versions,
        evaluation_files=list(corpus.evaluation_files.values()),
        exclusions=corpus.exclusions,
        field_types=objective.field_types,
        has_clean_up_stages=any(isinstance(stage, CleanUp) for stage in stages),
    )
    return Plan(corpus, tokenizer, objective, destination, sample, estimate, stages, job)


def _public(entry: Any) -> Any:
    """A path or an `Input` that is safe to store: it has no documents, and no web address's password or signature."""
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
