"""What the output folder holds already: the same dataset, another one, or files that are in the way."""

from typing import Any

from pipeline import storage
from pipeline.common.errors import Problems, plural, printable, quote
from pipeline.common.threads import in_parallel
from pipeline.config.sources import split_names, wants_provenance
from pipeline.datasets.manifest import Dataset, Shard, TableFile, existing_dataset, names_in
from pipeline.datasets.paths import documents_folder, index_folder, rejected_name, tokenizer_folder
from pipeline.datasets.trainers import shard_globs, sidecar_names
from pipeline.planning.fingerprints import release_of
from pipeline.planning.plan import Plan
from pipeline.readers.streams import is_stream
from pipeline.runtime.work_files import look_up
from pipeline.stages.commit.manifest import dataset_settings
from pipeline.stages.commit.transaction import Transaction, existing_files, in_the_way, occupied_paths
from pipeline.stages.tokenize.stage import Tokenize, TokenizeTask

_NAMED_SETTINGS = 6


def up_to_date_dataset(plan: Plan) -> Dataset | None:
    """The dataset in the output folder, if it leaves the run nothing to do. With --overwrite that is never so."""
    return None if plan.job.config.overwrite else planned_dataset(plan)


def planned_dataset(plan: Plan) -> Dataset | None:
    """The dataset in the output folder, if it is the one that the plan would make, with all its files."""
    job = plan.job
    existing = existing_dataset(job.output, job.config.name)
    if existing is None or existing.manifest.fingerprint != job.fingerprint or plan.corpus.has_unread_streams:
        return None
    checked: list[Shard | TableFile] = [*existing.manifest.all_shards(), *existing.manifest.provenance]
    paths = existing.manifest.all_files()
    stats = look_up(list(map(existing.path, paths)))
    sizes = {path: stat.size for path, stat in zip(paths, stats, strict=True) if stat}
    if len(sizes) < len(set(paths)) or any(sizes.get(file.path) != file.bytes for file in checked):
        return None
    return existing


def forget_kept_tokens(plan: Plan) -> None:
    """Forgets the kept tokens if this run repeats a finished one, so that the inputs are read again.

    A file may have changed and kept its size and time. A repeat that is being resumed keeps the tokens that it made.
    """
    job = plan.job
    existing = existing_dataset(job.output, job.config.name)
    is_repeat = existing is not None and existing.manifest.fingerprint == job.fingerprint
    if not is_repeat or storage.stat(job.work.job_path(job.run_key)):
        return
    tasks = (
        TokenizeTask(number, input_split)
        for number, found in enumerate(plan.corpus.inputs)
        for input_split in found.input_splits
    )
    prefixes = (Tokenize().task_prefix(job, task) for task in tasks)
    in_parallel(storage.delete, [job.work.path(f"{prefix}.checkpoint") for prefix in prefixes])


def check_free(plan: Plan) -> None:
    """Raises an error if the run would replace anything unasked, or if a trainer's glob would find two datasets."""
    config = plan.job.config
    name = config.name
    output = plan.job.output
    problems = Problems()
    existing = existing_dataset(output, name)
    if existing and not config.overwrite:
        problems.add(
            f"another dataset named {quote(name)} is already in {config.output_dir}: {_difference(existing, plan)}",
            "Pass --overwrite to replace it, or choose another --name or --output_dir.",
        )
    clashing = [other for other in names_in(output) if other.startswith(f"{name}_") or name.startswith(f"{other}_")]
    for other in clashing:
        problems.add(
            f"the dataset {quote(other)} is in {config.output_dir}, and the glob {min(name, other, key=len)}_* would "
            "find the shards of both",
            "Choose another --name or --output_dir.",
        )
    foreign = set() if clashing else _foreign_files(plan, Transaction(plan.job.work, name).own_files(existing))
    if foreign:
        problems.add(*in_the_way(config.output_dir, foreign).problems[0])
    problems.raise_any()


def _foreign_files(plan: Plan, own_files: set[str]) -> set[str]:
    """The files that we did not write and that would be in the way, as far as that is known before the run."""
    job = plan.job
    name = job.config.name
    tokenizer = tokenizer_folder(name)
    targets = [
        *sidecar_names(job.config),
        rejected_name(name),
        *(f"{tokenizer}/{file}" for file in job.tokenizer_files),
    ]
    patterns = shard_globs(job.config.output_format, name, split_names(job.config), job.config.trainer)
    # A folder of the user's is not ours to add to: another tokenizer file in it may change how it loads.
    for folder in [tokenizer, index_folder(name)] if job.config.write_index else [tokenizer]:
        if not any(path.startswith(f"{folder}/") for path in own_files):
            patterns.append(f"{folder}/*")
    found = occupied_paths(job.output, targets) | existing_files(job.output, patterns)
    if wants_provenance(job.config):
        found |= _in_the_way_of_table(job.output, documents_folder(name), own_files)
    return found - own_files


def _in_the_way_of_table(output: str, folder: str, own_files: set[str]) -> set[str]:
    """The files in the way of the provenance table: any Parquet file if the folder is ours, and otherwise any file."""
    if any(path.startswith(f"{folder}/") for path in own_files):
        return existing_files(output, [f"{folder}/*.parquet"])
    path = storage.join(output, folder)
    inside = {folder + file.path.removeprefix(path) for file in storage.list_files(path, recursive=True)}
    return inside | occupied_paths(output, [f"{folder}/*"])  # the latter is for a file that has the folder's name


def _difference(existing: Dataset, plan: Plan) -> str:
    """Says why the existing dataset is not the planned one."""
    release = release_of(existing.manifest.versions)
    if release != release_of(plan.job.versions):
        return f"release {printable(release)} made it, and this one may give other records, as the changelog tells"
    old = existing.manifest.settings
    changed = [
        f"--{name} {_shown(old[name])}, not {_shown(value)}"[:120]
        for name, value in dataset_settings(plan.job.config, plan.objective).items()
        if old.get(name, value) != value
    ]
    if existing.manifest.fingerprint == plan.job.fingerprint:
        return "it has these settings, but some of its files are missing or damaged"
    if changed:
        more = f"; and {plural(len(changed) - _NAMED_SETTINGS, 'more setting')}" if changed[_NAMED_SETTINGS:] else ""
        return "it was made with " + "; ".join(changed[:_NAMED_SETTINGS]) + more
    excluded = [dataset.fingerprint for dataset in plan.job.exclusions.datasets]
    if excluded != [dataset.fingerprint for dataset in existing.manifest.excluded_datasets]:
        return "a dataset of --exclude_dataset has changed since"
    if existing.manifest.excluded_ids and existing.manifest.excluded_ids.version != plan.job.exclusions.ids_version:
        return "the list of --exclude_ids has changed since"
    functions = [spec.argument for source in plan.job.sources for spec in source.filters if not spec.is_self_contained]
    if functions:
        return f"the filter {printable(functions[0])} uses files or modules, which may have changed since"
    if plan.corpus.has_unread_streams:
        return "a stream cannot be compared with it"
    if any(is_stream(found.source.settings.path) for found in plan.corpus.inputs):
        return "its documents or its tokenizer have changed since"
    return "its tokenizer, or the path, size or modification time of an input file, has changed since"


def _shown(value: Any) -> str:
    """A setting's value, on one line."""
    if isinstance(value, bool):
        return "on" if value else "off"
    if value in (None, []):
        return "unset"
    return printable(" ".join(map(str, value)) if isinstance(value, list) else str(value))
