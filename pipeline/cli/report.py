"""`report`: one HTML page about a dataset."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pipeline.cli.dataset_flags import dataset_parser, inspecting
from pipeline.cli.flag_parser import FlagParser, checked
from pipeline.errors import SettingsError

if TYPE_CHECKING:
    from pipeline.manifest import Dataset
from pipeline.settings import values


def make_parser(prog: str) -> FlagParser:
    parser = dataset_parser(prog, "Writes one self-contained HTML page about a dataset.")
    add = parser.add_argument
    add("--output", type=checked(values.path), metavar="FILE", help="default: NAME.report.html beside the manifest")
    add("--no_samples", action="store_true", help="Leave out all text from the corpus.")
    return parser


def main(prog: str, arguments: Sequence[str]) -> int:
    flags = make_parser(prog).parse(arguments)
    with inspecting(flags) as (console, dataset):
        from pipeline import storage
        from pipeline.inspection.report import render_report

        output = _chosen_output(dataset, flags.output) if flags.output else _default_output(dataset)
        page = render_report(dataset, with_samples=not flags.no_samples)
        try:
            storage.write_bytes(output, page.encode())
        except OSError as error:
            raise SettingsError(f"{output} cannot be written: {error.strerror}", "Choose another --output.") from error
        console.show_summary([f"Wrote {output}"], [])
    return 0


def _default_output(dataset: "Dataset") -> str:
    """The path beside the manifest. The user did not name it, so only an earlier report may be replaced there."""
    from pipeline import storage
    from pipeline.dataset_paths import REPORT_HEAD_BYTES, is_report, report_name

    output = dataset.path(report_name(dataset.manifest.name))
    found = storage.stat(output)
    if found is None and not os.path.islink(output):
        return output
    if (
        found
        and storage.is_file(output)
        and is_report(storage.read_range(output, 0, min(found.size, REPORT_HEAD_BYTES)))
    ):
        return output
    raise SettingsError(f"{output} is already there, and is not a report of ours", "Move it, or choose an --output.")


def _chosen_output(dataset: "Dataset", output: str) -> str:
    """The path that --output names, unless it is no file or is one of the dataset's own."""
    from pipeline import storage
    from pipeline.dataset_paths import manifest_path

    fix = "Give --output the path of a file, such as report.html."
    own_files = [manifest_path(dataset.folder, dataset.manifest.name), *map(dataset.path, dataset.manifest.all_files())]
    resolved = storage.absolute if storage.is_url(output) else os.path.realpath
    if resolved(output) in map(resolved, own_files):
        raise SettingsError(f"--output {output} is one of the dataset's own files", fix)
    is_no_file = storage.is_url(output) or (os.path.exists(output) and not os.path.isfile(output))
    if is_no_file and not storage.is_remote(output):
        raise SettingsError(f"--output {storage.without_secrets(output)} is not a file that can be written", fix)
    return output
