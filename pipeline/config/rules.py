"""Rules that span several settings."""

import re
from collections.abc import Set
from typing import TYPE_CHECKING

from pipeline.errors import Problems, plural, quote
from pipeline.settings.declaration import declarations

if TYPE_CHECKING:
    from pipeline.config.settings import Config

# Each objective's packings; the first is its default.
PACKINGS: dict[str, tuple[str, ...]] = {
    "lm": ("concat", "best_fit", "none"),
    "sft": ("best_fit", "none"),
    "seq2seq": ("none", "best_fit"),
    "span_corruption": (),
    "mlm": (),
}


def packing_of(config: "Config") -> str | None:
    return config.packing or next(iter(PACKINGS[config.objective]), None)


def runs_locally(config: "Config") -> bool:
    return (config.runner or "direct").lower().removesuffix("runner") in ("direct", "fnapi", "local")


def check(config: "Config", given: Set[str], problems: Problems) -> None:
    """`given` names the settings that the user set."""
    _check_objective(config, given, problems)
    _check_pairs(config, given, problems)
    if config.trainer:
        _check_trainer(config, problems)


def _check_objective(config: "Config", given: Set[str], problems: Problems) -> None:
    objective, packing = config.objective, packing_of(config)
    per_input = [source for source in (*config.input_dir, *config.validation_input) if not isinstance(source, str)]
    for name, declaration in declarations(config).items():
        is_set = name in given or any(getattr(source, name, None) is not None for source in per_input)
        if is_set and declaration.only and objective not in declaration.only:
            problems.add(
                f"--{name} does not apply to --objective {objective}",
                f"Leave it out, or pass --objective {' or '.join(declaration.only)}.",
            )
    if PACKINGS[objective] and packing not in PACKINGS[objective]:
        problems.add(f"--objective {objective} has no --packing {packing}", f"Use {' or '.join(PACKINGS[objective])}.")
    if objective == "lm" and packing != "concat" and "remainder" in given:
        problems.add(f"--remainder does not apply to --packing {packing}, which leaves none", "Leave it out.")
    if objective == "lm" and "on_too_long" in given and (packing, config.trainer) != ("none", "maxtext"):
        problems.add(f"--on_too_long does not apply to lm with --packing {packing}: all lengths fit", "Leave it out.")


def _check_pairs(config: "Config", given: Set[str], problems: Problems) -> None:
    for first, second in (("files_per", "num_shards"), ("validation_input", "validation_fraction")):
        if {first, second} <= given:
            problems.add(f"--{first} and --{second} cannot both be set", "Keep one of them.")
    for name, needed, is_met in (
        ("split_key", "--validation_fraction", config.validation_fraction),
        ("max_bad_records", "--on_bad_record skip", config.on_bad_record == "skip"),
        ("reuse_unused_tokens", "--add_tokens", config.add_tokens),
    ):
        if name in given and getattr(config, name) is not False and not is_met:
            problems.add(f"--{name} does nothing without {needed}", f"Add {needed}, or leave --{name} out.")
    if len(config.repeat) not in (0, 1, len(config.input_dir)):
        problems.add(
            f"--repeat has {len(config.repeat)} factors for {plural(len(config.input_dir), 'input')}",
            "Give one for each input, in their order, or one for all.",
        )
    if any(getattr(source, "repeat", None) for source in config.validation_input):
        problems.add("repeat applies to training data only", "Remove it from the validation input.")
    if config.write_index and config.compression != "none":
        problems.add("--write_index needs uncompressed shards: gzip cannot be read from an offset", "Drop one of them.")
    if config.write_dataset_config and config.compression != "none":
        problems.add("--write_dataset_config needs uncompressed shards, as gpt-neo does", "Drop one of them.")
    if runs_locally(config) and any(
        flag.partition("=")[0] == "--num_workers" for flag in map(str, config.beam_options)
    ):
        problems.add("--num_workers is for a remote --runner", "For this machine, type --processes.")
    if config.processes and not runs_locally(config):
        problems.add(f"--processes does not apply to --runner {config.runner}", "Use the runner's own options.")
    if len(config.separator) == 1 and re.fullmatch(r"\[[\d, ]+\]", listed := str(config.separator[0])):
        ids = " ".join(re.findall(r"\d+", listed))
        problems.add(f"--separator {quote(listed)} is written as a list", f"Type --separator {ids} instead.")


def _check_trainer(config: "Config", problems: Problems) -> None:
    def refuse(setting: str, why: str) -> None:
        problems.add(f"--trainer {config.trainer} would misread {setting}: {why}", "Change that, or the trainer.")

    if config.compression != "none":
        refuse(f"--compression {config.compression}", "it reads uncompressed shards")
    if config.trainer == "tfds":
        if not re.fullmatch(r"[a-z][a-z0-9_]*", config.name):
            refuse(f"--name {config.name}", "its names are lower-case letters, digits and underscores")
        return
    if config.objective == "sft":
        refuse("--objective sft", "it ignores loss_mask, and so would train on the prompts")
    elif config.objective != "lm":
        refuse(f"--objective {config.objective}", "it reads one feature, text")
    elif config.packing == "best_fit" or config.remainder == "pad":
        padded = "--packing best_fit" if config.packing == "best_fit" else "--remainder pad"
        refuse(padded, "it ignores segment_ids, and so would train on the padding")
    elif config.trainer != "maxtext" and (config.packing == "none" or config.remainder == "keep"):
        uneven = "--packing none" if config.packing == "none" else "--remainder keep"
        refuse(uneven, "it needs exactly chunk_size + 1 ids in every record")
