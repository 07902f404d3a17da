"""The help of `create`: one screen by default, and the rest by topic."""

import textwrap

from pipeline.cli.flag_parser import FlagParser
from pipeline.common.errors import SettingsError, did_you_mean, quote
from pipeline.config import DECLARATIONS, Config
from pipeline.config.declaration import ALIASES, defaults, spellings
from pipeline.config.settings import GROUPS, MAIN, RUN

TOPICS = {"common" if group == MAIN else group.split()[0]: group for group in GROUPS}

_WIDTH = 79
_COMMON_FLAGS = {
    "input_dir": "Folders, files, globs or URLs.",
    "encoder_path": "A file, folder or Hub id. Default: gpt2.",
    "output_dir": "Default: ./tfrecords.",
    "chunk_size": "The model's context. Default for lm: 2048.",
    "objective": "lm (the default), sft, seq2seq and others.",
    "text_field": "Where a record's text is. Default: text.",
    "shuffle": "Shuffle the training documents.",
    "validation_fraction": "Hold out this share of the documents.",
    "processes": "Default: what the cores and memory allow.",
    "dry_run": "Check and estimate, and write nothing.",
}
EXAMPLES = (
    "--input corpus --tokenizer gpt2 --output_dir out",
    "--input 'c4/*.json.gz' --seq_len 1024 --shuffle --dedupe",
    "--input chats.jsonl --objective sft --tokenizer my-model/",
)
_BEAM = "Beam's own options, such as --project and --region, are passed on to it."
_COMMANDS = "Other commands: tfrecord-pipeline --help"


def help_text(prog: str, topic: str | None) -> str:
    """The answer to `--help [TOPIC]`. A topic is a group of flags, one flag's name, or "all"."""
    if topic is None:
        return _one_screen(prog)
    if topic == "all":
        return _reference(prog, list(DECLARATIONS), with_config=True) + f"\n\n{_BEAM}\n{_COMMANDS}"
    if topic in TOPICS:
        names = [name for name, declared in DECLARATIONS.items() if declared.group == TOPICS[topic]]
        return _reference(prog, names, with_config="runner" in names)
    name = topic.replace("-", "_")
    name = ALIASES.get(name, name)
    if name in DECLARATIONS or name == "config":
        return _reference(prog, [name] if name in DECLARATIONS else [], with_config=name == "config")
    raise SettingsError(
        f"--help has no topic {quote(topic)}",
        f"{did_you_mean(topic, [*TOPICS, *DECLARATIONS])}Give a flag's name, or one of: all, {', '.join(TOPICS)}.",
    )


def _one_screen(prog: str) -> str:
    common = [f"  {_label(name):<34}{about}" for name, about in _COMMON_FLAGS.items()]
    examples = [_example(prog, flags) for flags in EXAMPLES]
    more = f"More: --help all, or --help and a flag's name or a topic: {', '.join(TOPICS)}. {_COMMANDS}"
    return "\n".join(
        [
            f"usage: {prog} --input_dir PATH [flags]",
            "Turns a text corpus into TFRecords. If it is interrupted, run it again.",
            *common,
            "",
            "examples:",
            *examples,
            "",
            *textwrap.wrap(more, _WIDTH, break_on_hyphens=False),
        ]
    )


def _label(name: str) -> str:
    """A flag's spellings and its value."""
    metavar = DECLARATIONS[name].placeholder
    value = "NAME" if metavar.startswith("{") else metavar
    return ", ".join(spellings(name)) + ("" if defaults(Config)[name] is False else f" {value}")


def _example(prog: str, flags: str) -> str:
    line = f"  {prog} {flags}"
    return line if len(line) <= _WIDTH else f"  {prog} \\\n      {flags}"


def _reference(prog: str, names: list[str], with_config: bool) -> str:
    """The whole help of some settings, under the titles of their groups."""
    parser = FlagParser(prog, "", usage="%(prog)s --input_dir PATH [flags]", add_help=False)
    for group in GROUPS:
        parser.add_heading(group)
    for name in names:
        declaration = DECLARATIONS[name]
        parser.add_setting(name, declaration, defaults(Config)[name], heading=declaration.group)
    if with_config:
        about = "Settings from a file. Flags win over it."
        parser.add_argument("--config", heading=RUN, metavar="FILE.toml", help=about)
    return parser.format_help().rstrip()
