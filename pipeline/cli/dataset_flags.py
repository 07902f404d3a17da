"""What the commands that read a dataset share: the dataset's path, and the flags for logs and object stores."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline import storage
from pipeline.cli.flag_parser import FlagParser, checked
from pipeline.cli.main import reported
from pipeline.common.errors import SettingsError
from pipeline.common.terminal import Console
from pipeline.config import Config, values
from pipeline.config.declaration import declarations, defaults, spellings
from pipeline.datasets.manifest import Dataset, find_dataset, names_in
from pipeline.datasets.random_access import explained
from pipeline.inspection.bare_files import BareFiles, find_bare_files
from pipeline.inspection.model_tokenizer import open_model_tokenizer
from pipeline.tokenization.prepare import PreparedTokenizer

_LOGGING = ("log_level", "log_format", "log_file", "quiet")
_STORAGE_SWITCHES = ("s3_disable_ssl", "no_auth", "requester_pays")
_STORAGE_VALUES = (
    *("s3_endpoint_url", "s3_region_name", "s3_access_key_id", "s3_secret_access_key", "s3_session_token"),
    *("s3_api_version", "s3_verify", "project", "impersonate_service_account"),
)


def dataset_parser(prog: str, description: str, takes_files: bool = False) -> FlagParser:
    """A parser with the flags that these commands share. `takes_files`: the command also reads bare TFRecord files."""
    parser = FlagParser(prog, description, usage=f"%(prog)s DATASET{' | FILE ...' if takes_files else ''} [flags]")
    about = "Its folder or manifest: local, gs:// or s3://."
    if takes_files:
        about += " Or any TFRecord files or globs: plain, GZIP or ZLIB."
    parser.add_argument(
        "paths", nargs="+" if takes_files else 1, type=checked(values.path), metavar="DATASET", help=about
    )
    parser.add_heading("logs")
    for name in _LOGGING:
        parser.add_setting(name, declarations(Config)[name], defaults(Config)[name], heading="logs")
    add_storage_flags(parser)
    return parser


def add_storage_flags(parser: FlagParser) -> None:
    parser.add_heading("object stores", "As for `create`. The usual environment variables work too.")
    for name in _STORAGE_VALUES:
        parser.add_argument(f"--{name}", heading="object stores", metavar="VALUE")
    for name in _STORAGE_SWITCHES:
        parser.add_argument(f"--{name}", heading="object stores", action="store_true")


def add_token_flags(parser: FlagParser, encoder_help: str) -> None:
    """Adds the flags that name a tokenizer, and the features of bare files that hold its ids."""
    add = parser.add_argument
    add(*spellings("encoder_path"), type=checked(values.path), metavar="PATH", help=encoder_help)
    add("--tiktoken_preset", metavar="NAME", help="If that is a tiktoken rank file, its rules: llama3, for example.")
    about = "For bare files: the features that hold token ids. By default their names and lengths tell."
    add("--feature", nargs="+", action="extend", default=[], metavar="NAME", help=about)


def model_tokenizer(flags: argparse.Namespace) -> PreparedTokenizer | None:
    """The tokenizer that --encoder_path names, if it is given."""
    if not flags.encoder_path:
        if flags.tiktoken_preset:
            raise SettingsError("--tiktoken_preset does nothing without --encoder_path", "Add it, or leave both out.")
        return None
    return open_model_tokenizer(flags.encoder_path, flags.tiktoken_preset)


def storage_flags(flags: argparse.Namespace) -> tuple[str, ...]:
    """The object stores' flags, as `storage.using` takes them."""
    given = vars(flags)
    switches = (f"--{name}" for name in _STORAGE_SWITCHES if given[name])
    return (*switches, *(f"--{name}={given[name]}" for name in _STORAGE_VALUES if given[name] is not None))


@contextmanager
def _reading(flags: argparse.Namespace) -> Iterator[Console]:
    """Opens the console and the object stores, and turns a failure inside into a message and an exit status."""
    config = Config(**{name: value for name, value in vars(flags).items() if name in _LOGGING})
    with reported(config) as console:
        for path in flags.paths:
            if storage.is_url(path) and not storage.is_remote(path):
                shown = storage.without_secrets(path)
                raise SettingsError(f"{shown} is not a local, gs:// or s3:// path", "Copy the dataset to one of those.")
        with storage.using(storage_flags(flags)), explained():
            yield console


@contextmanager
def inspecting(flags: argparse.Namespace) -> Iterator[tuple[Console, Dataset]]:
    """Opens the console and the dataset, and turns a failure inside into a message and an exit status."""
    with _reading(flags) as console:
        yield console, find_dataset(flags.paths[0])


@contextmanager
def inspecting_any(flags: argparse.Namespace) -> Iterator[tuple[Console, Dataset | BareFiles]]:
    """As `inspecting`, for a command that also reads bare files."""
    with _reading(flags) as console:
        bare = find_bare_files(flags.paths)
        if flags.feature and not bare:
            raise SettingsError("--feature is for bare files: a dataset's manifest names its features", "Leave it out.")
        yield console, bare or _dataset_or_advice(flags.paths[0])


def _dataset_or_advice(path: str) -> Dataset:
    """The dataset at a path. If there is none, the error also says how to name bare files."""
    try:
        return find_dataset(path)
    except SettingsError as error:
        if names_in(path):
            raise
        what, fix = error.problems[0]
        raise SettingsError(what, f"{fix} For another program's TFRecords, give the files or a glob.") from error
