"""Rules that span several settings.

The tables of objectives, containers and trainers are imported inside the functions, because they import `Config`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence, Set
from typing import TYPE_CHECKING

from pipeline.common.errors import Problems, plural, quote
from pipeline.config.declaration import declarations
from pipeline.config.input_names import check_validation_names, groups_of, own_weights
from pipeline.config.steps import CLEANING_STEPS

if TYPE_CHECKING:
    from pipeline.config.settings import Config
    from pipeline.objectives.base import Objective


def check(config: Config, given: Set[str], problems: Problems) -> None:
    """Reports settings that do not go together. `given` names the settings that the user set."""
    _check_objective(config, given, problems)
    _check_pairs(config, given, problems)
    _check_inputs(config, problems)
    _check_kept_text(config, problems)
    _check_compression(config, problems)
    _check_workers(config, problems)
    _check_separator(config, problems)
    _check_weights(config, problems)
    _check_output_format(config, problems)
    _check_trainers(config, problems)


def objective_names() -> list[str]:
    return list(_objectives())


def container_names() -> list[str]:
    from pipeline.datasets.containers import CONTAINERS

    return list(CONTAINERS)


def trainer_names() -> list[str]:
    from pipeline.datasets.trainers import TRAINERS

    return list(TRAINERS)


def default_container(trainer: str | None) -> str:
    from pipeline.datasets.trainers import TRAINERS

    return TRAINERS[trainer].containers[0].name if trainer else "tfrecord"


def default_validation_fraction(config: Config) -> float | None:
    """What is held out for a trainer that needs a validation split, if no setting gives one."""
    from pipeline.datasets.trainers import trainer_for

    return None if has_validation(config) else trainer_for(config).default_validation_fraction


def objectives_taking(setting: str) -> list[str]:
    """The objectives that a setting is limited to. It is empty for a setting that applies to all."""
    return [name for name, objective in _objectives().items() if objective.takes(setting)]


def applies_to(setting: str, objective: str) -> bool:
    only = objectives_taking(setting)
    return not only or objective in only


def runs_locally(runner: str | None) -> bool:
    return (runner or "direct").lower().removesuffix("runner") in ("direct", "fnapi", "local")


def runs_on_ray(runner: str | None) -> bool:
    return (runner or "").lower().removesuffix("runner") == "ray"


def is_submitted(runner: str | None) -> bool:
    """Whether the job is handed to one of Beam's runners, and so does not depend on the launcher."""
    return not runs_locally(runner) and not runs_on_ray(runner)


def has_weights(config: Config) -> bool:
    return bool(config.weights) or _any_has("weight", config.input_dir)


def has_validation(config: Config) -> bool:
    return bool(config.validation_fraction or config.validation_input)


def field_entries(config: Config) -> list[str]:
    """Every NAME=TEMPLATE of --field, whichever input it is for."""
    owners = (config, *config.input_dir, *config.validation_input)
    return [entry for owner in owners for entry in getattr(owner, "field", None) or ()]


def has_templates(config: Config) -> bool:
    return bool(field_entries(config))


def has_ids(config: Config) -> bool:
    return bool(config.id_field) or _any_has("id_field", [*config.input_dir, *config.validation_input])


def keeps_unedited_digests(config: Config) -> bool:
    """Whether a step may edit the text, and excluding may then need the column `UNEDITED`."""
    has_filters = bool(config.filter) or _any_has("filter", [*config.input_dir, *config.validation_input])
    may_edit = has_filters or any(getattr(config, step) for step in CLEANING_STEPS)
    return may_edit and bool(has_ids(config) or config.provenance or config.exclude_dataset)


def counts_tokens(config: Config) -> bool:
    """Whether a setting chooses documents by their tokens."""
    return bool(config.max_tokens or config.minimum_size) or has_weights(config)


def _objectives() -> dict[str, type[Objective]]:
    from pipeline.objectives import OBJECTIVES

    return OBJECTIVES


def _any_has(setting: str, entries: Sequence[object]) -> bool:
    """Whether any of some inputs has its own value for a setting. A plain path has none."""
    return any(getattr(entry, setting, None) for entry in entries)


def _check_objective(config: Config, given: Set[str], problems: Problems) -> None:
    objective = _objectives()[config.objective]
    inputs = [entry for entry in (*config.input_dir, *config.validation_input) if not isinstance(entry, str)]
    for name in declarations(config):
        is_given = name in given and getattr(config, name) is not False
        is_set = is_given or any(getattr(entry, name, None) is not None for entry in inputs)
        if is_set and not applies_to(name, config.objective):
            problems.add(
                f"--{name} does not apply to --objective {config.objective}",
                f"Leave it out, or pass --objective {' or '.join(objectives_taking(name))}.",
            )
    if config.packing and objective.packings and config.packing not in objective.packings:
        fix = f"Use {' or '.join(objective.packings)}."
        problems.add(f"--objective {config.objective} has no --packing {config.packing}", fix)
    if config.on_too_long == "split" and objective.takes("on_too_long") and not objective.can_split:
        problems.add(f"--objective {config.objective} has no --on_too_long split", "Use skip or truncate.")
    packing = objective.packing_of(config)
    if config.keep_fields and objective.takes("keep_fields") and packing not in (None, "none"):
        problems.add(
            f"--keep_fields needs one document in a record, and --packing is {packing}", "Pass --packing none."
        )
    objective.check_settings(config, given, problems)


def _check_pairs(config: Config, given: Set[str], problems: Problems) -> None:
    for first, second in (("files_per", "num_shards"), ("validation_input", "validation_fraction")):
        if {first, second} <= given:
            problems.add(f"--{first} and --{second} cannot both be set", "Keep one of them.")
    decontaminates = config.decontaminate or _any_has("decontaminate", config.input_dir)
    for name, needed, is_met in (
        ("split_key", "--validation_fraction", config.validation_fraction),
        ("validation_per_input", "--validation_fraction or --validation_input", has_validation(config)),
        ("show", "--dry_run", config.dry_run or not config.show),
        ("near_dedupe_threshold", "--near_dedupe", config.near_dedupe),
        ("max_bad_records", "--on_bad_record skip", config.on_bad_record == "skip"),
        ("decontaminate_ngram", "--decontaminate", decontaminates),
        ("reuse_unused_tokens", "--add_tokens", config.add_tokens),
        ("ray_address", "--runner ray", runs_on_ray(config.runner)),
    ):
        if name in given and getattr(config, name) is not False and not is_met:
            problems.add(f"--{name} does nothing without {needed}", f"Add {needed}, or leave --{name} out.")


def _check_inputs(config: Config, problems: Problems) -> None:
    if config.validation_per_input and has_validation(config):
        check_validation_names(config, problems)
    if config.exclude_ids and not has_ids(config):
        problems.add("--exclude_ids needs to know each document's id", "Name the field that holds it with --id_field.")
    if len(config.repeat) not in (0, 1, len(groups_of(config.input_dir))):
        problems.add(
            f"--repeat has {len(config.repeat)} factors for {_counted_inputs(config)}",
            "Give one for each input, in their order, or one for all.",
        )
    for name in ("repeat", "decontaminate", "weight"):
        if _any_has(name, config.validation_input):
            problems.add(f"{name} applies to training data only", "Remove it from the validation input.")


def _check_kept_text(config: Config, problems: Problems) -> None:
    """Steps write their edits back into the record. --dedupe_lines comes later, when only the text is left of it."""
    if not (config.dedupe_lines and config.keep_fields):
        return
    own_fields = (getattr(entry, "text_field", None) or config.text_field for entry in config.input_dir or [""])
    text_fields = {f"{name}." for names in own_fields for name in names}
    for kept in config.keep_fields:
        if any(name.startswith(f"{kept}.") or f"{kept}.".startswith(name) for name in text_fields):
            problems.add(
                f"--keep_fields {quote(kept)} is the document's text, and would keep what --dedupe_lines removes",
                "Leave it out of --keep_fields or of --text_field. The feature text has what is left of it.",
            )


def _counted_inputs(config: Config) -> str:
    count = len(groups_of(config.input_dir))
    return plural(count, "input") + (" (paths that share a name are one)" if count < len(config.input_dir) else "")


def _check_compression(config: Config, problems: Problems) -> None:
    if config.write_index and config.compression != "none":
        problems.add("--write_index needs uncompressed shards: gzip cannot be read from an offset", "Drop one of them.")


def _check_workers(config: Config, problems: Problems) -> None:
    beam_flags = [flag.partition("=")[0] for flag in config.beam_options]
    if runs_locally(config.runner) and "--num_workers" in beam_flags:
        problems.add("--num_workers is for a remote --runner", "For this machine, type --processes.")
    if runs_on_ray(config.runner) and (config.processes or "--num_workers" in beam_flags):
        flag = "--processes" if config.processes else "--num_workers"
        problems.add(f"{flag} does not apply to --runner ray", "Leave it out: the job uses every core that Ray has.")
    if config.processes and is_submitted(config.runner):
        problems.add(f"--processes does not apply to --runner {config.runner}", "Use the runner's own options.")


def _check_separator(config: Config, problems: Problems) -> None:
    listed = str(config.separator[0]) if len(config.separator) == 1 else ""
    if re.fullmatch(r"\[[\d, ]+\]", listed):
        ids = " ".join(re.findall(r"\d+", listed))
        problems.add(f"--separator {quote(listed)} is written as a list", f"Type --separator {ids} instead.")


def _check_weights(config: Config, problems: Problems) -> None:
    if not has_weights(config):
        return
    if config.repeat or _any_has("repeat", config.input_dir):
        problems.add(
            "--weights and --repeat cannot both be set, as flags or for an input: weights decide the repeats",
            "Keep one of them. To repeat inputs in a weighted mixture, set --max_tokens.",
        )
    inputs = _counted_inputs(config)
    stated = own_weights(config.input_dir)
    weighted = sum(map(bool, stated))
    for group, weights in zip(groups_of(config.input_dir), stated, strict=True):
        if len(weights) > 1:
            problems.add(
                f"the inputs named {getattr(group[0], 'name', '')} have different weights, but share one",
                "Give their joint weight once, or give them different names.",
            )
    if config.weights and weighted:
        problems.add("--weights is set, and an input has a weight of its own", "Keep one of the two ways.")
    elif config.weights and len(config.weights) != len(stated):
        problems.add(
            f"--weights has {plural(len(config.weights), 'weight')} for {inputs}",
            "Give one for each input, in their order. Quote a glob, so that it stays one input.",
        )
    elif 0 < weighted < len(stated):
        problems.add(f"weight is set for only {weighted} of {inputs}", "Give every training input a weight.")


def _check_output_format(config: Config, problems: Problems) -> None:
    from pipeline.datasets.containers import CONTAINERS
    from pipeline.datasets.trainers import requested_trainers, trainer_for

    container = CONTAINERS[config.output_format]
    if _objectives()[config.objective].writes_text and not container.holds_text:
        names = " or ".join(name for name, other in CONTAINERS.items() if other.holds_text)
        problems.add(
            f"--objective {config.objective} writes no tokens, and --output_format {container.name} is for tokens",
            f"Pass --output_format {names}.",
        )
        return
    # Where the trainer reads no other container, the user may not have typed this one.
    is_implied = config.trainer and trainer_for(config).containers == (container,)
    chosen = f"--trainer {config.trainer}" if is_implied else f"--output_format {container.name}"
    refusals = list(container.refusals(config))
    for trainer in requested_trainers(config):
        refusals += trainer.container_refusals()
    for setting, why in refusals:
        problems.add(f"{chosen} does not go with {setting}: {why}", "Leave out one of the two.")


def _check_trainers(config: Config, problems: Problems) -> None:
    from pipeline.datasets.trainers import requested_trainers

    mismatch = _objectives()[config.objective].text_trainer_mismatch(config)
    for trainer in requested_trainers(config):
        refusals = list(trainer.refusals())
        if trainer.name == config.trainer and trainer.reads_plain_text_only and mismatch:
            refusals.append(mismatch)
        if trainer.max_shards and (config.num_shards or 0) > trainer.max_shards:
            most = plural(trainer.max_shards, "shard")
            refusals.append((f"--num_shards {config.num_shards}", f"it reads at most {most} of a split"))
        for setting, why in refusals:
            problems.add(f"{trainer.flag} would misread {setting}: {why}", "Change that, or the trainer.")
