"""The table of input formats. A new format is one file in `readers/formats/`, and one line here.

A line names its reader and does not import it, so a format's library is needed only by those who read that format.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class InputFormat:
    """How files of one format are recognised and read."""

    reader: str  # "module:function" in `pipeline.readers.formats`
    extensions: tuple[str, ...] = ()  # in lower case, without the dot or a compression's suffix
    magic_numbers: tuple[bytes, ...] = ()  # first bytes, which outrank the file's name and --input_format
    is_archive: bool = False  # its reader also gets the function that reads a member
    is_always_compressed: bool = False  # so its extension means nothing on an uncompressed file


# By the name that --input_format takes.
INPUT_FORMATS = {
    "jsonl": InputFormat("json_lines:read", ("jsonl", "ndjson", "jsonlines", "jl", "json")),
    "json": InputFormat("json_values:read"),  # the content tells it from "jsonl", not the extension
    "text": InputFormat("text:read", ("txt", "text", "md", "markdown", "rst")),
    "csv": InputFormat("delimited:read_csv", ("csv",)),
    "tsv": InputFormat("delimited:read_tsv", ("tsv",)),
    "tsv_unquoted": InputFormat("delimited:read_unquoted_tsv"),
    "parquet": InputFormat("columnar:read_parquet", ("parquet",), (b"PAR1\x15",)),
    "arrow": InputFormat("columnar:read_arrow", ("arrow", "feather"), (b"ARROW1\0\0",)),
    "tfrecord": InputFormat("tfrecord:read"),  # its names go on after the extension: see `selection.format_by_name`
    "array_record": InputFormat(
        "tfrecord:read_array_record", (), (b"\x83\xaf\x70\xd1\x0d\x88\x4a\x3f",)
    ),  # named alike
    "dat": InputFormat("dat:read", ("dat",), is_always_compressed=True),
    "warc": InputFormat("warc:read", ("warc",), (b"WARC/1.0\r\n", b"WARC/1.1\r\n")),
    "wet": InputFormat("warc:read", ("wet",)),
    "html": InputFormat("html:read", ("html", "htm", "xhtml")),
    "conll": InputFormat("conll:read", ("conll", "conllu")),
    "tar": InputFormat("archives:read_tar", ("tar", "tgz", "txz", "tbz2", "tzst"), is_archive=True),
    "zip": InputFormat("archives:read_zip", ("zip",), (b"PK\x03\x04", b"PK\x05\x06"), is_archive=True),
}

ARCHIVES = tuple(name for name, input_format in INPUT_FORMATS.items() if input_format.is_archive)
# Archives are always detected, so --input_format applies to their members.
FORMAT_CHOICES = tuple(name for name in INPUT_FORMATS if name not in ARCHIVES)
