"""`report`: one HTML page about a dataset."""

import os
from collections.abc import Sequence

from pipeline.cli.dataset_flags import dataset_parser, inspecting
from pipeline.cli.parsing import FlagParser, checked
from pipeline.errors import SettingsError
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
        from pipeline.manifest import manifest_path

        name, fix = dataset.manifest.name, "Give --output the path of a file, such as report.html."
        output = flags.output or dataset.path(f"{name}.report.html")
        own_files = [manifest_path(dataset.folder, name), *map(dataset.path, dataset.manifest.all_files())]
        resolved = storage.absolute if storage.is_url(output) else os.path.realpath
        if resolved(output) in map(resolved, own_files):
            raise SettingsError(f"--output {output} is one of the dataset's own files", fix)
        if not storage.is_remote(output) and (
            storage.is_url(output) or (os.path.exists(output) and not os.path.isfile(output))
        ):
            raise SettingsError(f"--output {storage.without_secrets(output)} is not a file that can be written", fix)
        page = render_report(dataset, with_samples=not flags.no_samples)
        try:
            storage.write_bytes(output, page.encode())
        except OSError as error:
            raise SettingsError(f"{output} cannot be written: {error.strerror}", "Choose another --output.") from error
        console.show_summary([f"Wrote {output}"], [])
    return 0
