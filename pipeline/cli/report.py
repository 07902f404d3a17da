"""`report`: one HTML page about a dataset."""

import os
from collections.abc import Sequence

from pipeline import storage
from pipeline.cli.dataset_flags import dataset_parser, inspecting
from pipeline.cli.flag_parser import FlagParser, checked
from pipeline.common.errors import SettingsError
from pipeline.config import values
from pipeline.datasets.manifest import Dataset
from pipeline.datasets.paths import REPORT_HEAD_BYTES, is_report, manifest_path, report_name
from pipeline.inspection.report import render_report
from pipeline.planning.dropped_texts import dropped_texts


def make_parser(prog: str) -> FlagParser:
    parser = dataset_parser(prog, "Writes one self-contained HTML page about a dataset.")
    add = parser.add_argument
    add("--output", type=checked(values.path), metavar="FILE", help="default: NAME.report.html beside the manifest")
    add("--no_samples", action="store_true", help="Leave out all text from the corpus.")
    add(
        "--dropped",
        action="store_true",
        help="Read the corpus again, and show a few dropped records. The page goes to NAME.dropped.html in the current "
        "folder, since it should not be published with the dataset.",
    )
    return parser


def main(prog: str, arguments: Sequence[str]) -> int:
    flags = make_parser(prog).parse(arguments)
    with inspecting(flags) as (console, dataset):
        if flags.dropped and flags.no_samples:
            raise SettingsError("--dropped shows text from the corpus, and --no_samples none", "Pass one of the two.")
        output = _chosen_output(dataset, flags.output) if flags.output else _default_output(dataset, flags.dropped)
        dropped = dropped_texts(dataset.manifest) if flags.dropped else {}
        page = render_report(dataset, not flags.no_samples, dropped)
        try:
            storage.write_bytes(output, page.encode())
        except OSError as error:
            raise SettingsError(f"{output} cannot be written: {error.strerror}", "Choose another --output.") from error
        console.show_summary([f"Wrote {output}"], [])
    return 0


def _default_output(dataset: Dataset, shows_dropped: bool) -> str:
    """The report's default path. The user did not name it, so only an earlier report may be replaced there."""
    output = dataset.path(report_name(dataset.manifest.name))
    if shows_dropped:
        output = os.path.realpath(f"{dataset.manifest.name}.dropped.html")
        if output.startswith(os.path.join(os.path.realpath(dataset.folder), "")):
            raise SettingsError(
                "a page with dropped records would lie in the dataset's folder", "Name its place with --output."
            )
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


def _chosen_output(dataset: Dataset, output: str) -> str:
    """Checks the path that --output names: it must be a file, and not one of the dataset's own."""
    fix = "Give --output the path of a file, such as report.html."
    own_files = [manifest_path(dataset.folder, dataset.manifest.name), *map(dataset.path, dataset.manifest.all_files())]
    resolved = storage.absolute if storage.is_url(output) else os.path.realpath
    if resolved(output) in map(resolved, own_files):
        raise SettingsError(f"--output {output} is one of the dataset's own files", fix)
    is_no_file = storage.is_url(output) or (os.path.exists(output) and not os.path.isfile(output))
    if is_no_file and not storage.is_remote(output):
        raise SettingsError(f"--output {storage.without_secrets(output)} is not a file that can be written", fix)
    return output
