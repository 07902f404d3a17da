"""What the commands that read a dataset share: the dataset's path, and the flags for logs and object stores."""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pipeline.cli.flag_parser import FlagParser, add_setting, checked
from pipeline.cli.outcome import reported
from pipeline.config import Config
from pipeline.console.terminal import Console
from pipeline.errors import SettingsError
from pipeline.settings import values
from pipeline.settings.declaration import declarations, defaults

if TYPE_CHECKING:
    from pipeline.manifest import Dataset

_LOGGING = ("log_level", "log_format", "log_file", "quiet")
_STORAGE_SWITCHES = ("s3_disable_ssl", "no_auth")
_STORAGE_VALUES = (
    *("s3_endpoint_url", "s3_region_name", "s3_access_key_id", "s3_secret_access_key", "s3_session_token"),
    *("s3_api_version", "s3_verify", "project", "impersonate_service_account"),
)


def dataset_parser(prog: str, description: str) -> FlagParser:
    """A parser with the flags that these commands share."""
    parser = FlagParser(prog, description, usage="%(prog)s DATASET [flags]")
    parser.add_argument(
        "dataset", type=checked(values.path), metavar="DATASET", help="Its folder or manifest: local, gs:// or s3://."
    )
    logs = parser.add_argument_group("logs")
    for name in _LOGGING:
        add_setting(logs, name, declarations(Config)[name], defaults(Config)[name])
    stores = parser.add_argument_group("object stores", "Beam's flags. The usual environment variables work too.")
    for name in _STORAGE_VALUES:
        stores.add_argument(f"--{name}", metavar="VALUE")
    for name in _STORAGE_SWITCHES:
        stores.add_argument(f"--{name}", action="store_true")
    return parser


def storage_flags(flags: argparse.Namespace) -> tuple[str, ...]:
    """The object stores' flags, as Beam takes them."""
    given = vars(flags)
    switches = (f"--{name}" for name in _STORAGE_SWITCHES if given[name])
    return (*switches, *(f"--{name}={given[name]}" for name in _STORAGE_VALUES if given[name] is not None))


@contextmanager
def inspecting(flags: argparse.Namespace) -> Iterator[tuple[Console, "Dataset"]]:
    """Opens the console and the dataset, and turns a failure inside into a message and an exit status."""
    config = Config(**{name: value for name, value in vars(flags).items() if name in _LOGGING})
    with reported(config) as console:
        from pipeline import storage
        from pipeline.loading.shards import explained
        from pipeline.manifest import find_dataset

        if storage.is_url(flags.dataset) and not storage.is_remote(flags.dataset):
            shown = storage.without_secrets(flags.dataset)
            raise SettingsError(f"{shown} is not a local, gs:// or s3:// path", "Copy the dataset to one of those.")
        with storage.using(storage_flags(flags)), explained():
            yield console, find_dataset(flags.dataset)
