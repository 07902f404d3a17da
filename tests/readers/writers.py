"""Writes documents in every format, with libraries other than those that read them where there is a choice."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
import tempfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

from pipeline import Config
from pipeline.common.sizes import Sizes
from pipeline.common.texts import LongText
from pipeline.config.sources import sources_of
from pipeline.readers.discovery import PathSet, discover
from pipeline.readers.fields import Fields
from pipeline.readers.input_splits import InputSplitReader, cut_input
from pipeline.readers.records import ReadContext, SkippedRecord

COMPRESSORS = {
    "gz": gzip.compress,
    "zst": zstandard.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "bz2": bz2.compress,
}


def rows(documents):
    return [{"id": number, "text": text} for number, text in enumerate(documents)]


def json_lines(documents):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows(documents)).encode()


def table(documents, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([("id", "text"), *enumerate(documents)])
    return text.getvalue().encode()


def parquet(documents):
    sink = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows(documents)), sink, row_group_size=3)
    return sink.getvalue()


def arrow(documents, new=pa.ipc.new_stream):
    sink, content = io.BytesIO(), pa.Table.from_pylist(rows(documents))
    with new(sink, content.schema) as writer:
        writer.write_table(content, max_chunksize=3)
    return sink.getvalue()


def example(record):
    """A `tf.train.Example` of a dictionary, by TensorFlow's classes. None is a feature with no list."""
    import tensorflow as tf

    def feature(value):
        values = value if isinstance(value, list) else [value]
        if value is None:
            return {}
        if isinstance(values[0], str | bytes):
            return {"bytes_list": {"value": [one.encode() if isinstance(one, str) else one for one in values]}}
        return {"float_list" if isinstance(values[0], float) else "int64_list": {"value": values}}

    features = {name: feature(value) for name, value in record.items()}
    return tf.train.Example(features={"feature": features}).SerializeToString(deterministic=True)


def tfrecords(records, compression=""):
    """What TensorFlow's own writer makes of dictionaries, or of payloads as they are."""
    import tensorflow as tf

    with tempfile.NamedTemporaryFile() as file:
        with tf.io.TFRecordWriter(file.name, compression) as writer:
            for record in records:
                writer.write(record if isinstance(record, bytes) else example(record))
        return file.read()


def array_record(records, options="group_size:1"):
    """What Google's writer makes of dictionaries, or of payloads as they are."""
    from array_record.python.array_record_module import ArrayRecordWriter

    with tempfile.NamedTemporaryFile() as file:
        writer = ArrayRecordWriter(file.name, options)
        for record in records:
            writer.write(record if isinstance(record, bytes) else example(record))
        writer.close()
        return file.read()


def warc_record(record_type, content, **headers):
    headers = {"WARC-Type": record_type, "Content-Length": len(content)} | headers
    lines = ["WARC/1.0", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode() + content + b"\r\n\r\n"


def wet(documents):
    pages = (warc_record("conversion", text.encode()) for text in documents)
    return warc_record("warcinfo", b"isPartOf: a crawl\r\n") + b"".join(pages)


def tar(members):
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w") as archive:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return sink.getvalue()


def zipped(members):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return sink.getvalue()


def one_each(documents, suffix=".txt"):
    return {f"d/{number}{suffix}": text.encode() for number, text in enumerate(documents)}


FORMS = {
    "a.jsonl": json_lines,
    "a.NDJSON": json_lines,
    "c4.json.gz": lambda documents: gzip.compress(json_lines(documents)),
    "bare.jsonl": lambda documents: "\n".join(map(json.dumps, documents)).encode(),
    "array.json": lambda documents: json.dumps(rows(documents)).encode(),
    "indented.json": lambda documents: json.dumps(rows(documents), indent=2, ensure_ascii=False).encode(),
    "jq.jsonl": lambda documents: "\n".join(json.dumps(row, indent=2) for row in rows(documents)).encode(),
    "strings.json.zst": lambda documents: zstandard.compress(json.dumps(documents).encode()),
    "RC_2019-04.zst": lambda documents: zstandard.compress(json_lines(documents)),
    "a.dat.zst": lambda documents: zstandard.compress(
        b"".join(b"%016d%s" % (len(t), t) for t in map(str.encode, documents))
    ),
    "a.warc.wet": wet,
    "a.warc.wet.gz": lambda documents: gzip.compress(wet(documents)),
    "a.csv": table,
    "semicolons.csv": lambda documents: table(documents, ";"),
    "a.tsv.bz2": lambda documents: bz2.compress(table(documents, "\t")),
    "a.parquet": parquet,
    "a.tfrecords.gz": lambda documents: tfrecords(rows(documents), "GZIP"),
    "a.tfrecord.zlib": lambda documents: tfrecords(rows(documents), "ZLIB"),
    "a.array_record": lambda documents: array_record(rows(documents), "group_size:3"),
    "stream.arrow": arrow,
    "file.arrow": lambda documents: arrow(documents, pa.ipc.new_file),
    "texts.tar.gz": lambda documents: gzip.compress(tar(one_each(documents))),
    "texts.zip": lambda documents: zipped(one_each(documents, ".md")),
    "urlsf_subset00-1_data.xz": lambda documents: COMPRESSORS["xz"](tar(one_each(documents))),
    "openwebtext.tar.xz": lambda documents: COMPRESSORS["xz"](
        tar({"o/x_data.xz": COMPRESSORS["xz"](tar(one_each(documents)))})
    ),
    "mixed.zip": lambda documents: zipped(
        {"a.parquet": parquet(documents[:1]), "b.tar": tar({"c.csv": table(documents[1:])})}
    ),
}


def read(path, max_record_bytes=256_000_000, sizes=None, **settings):
    """The documents that the readers package finds, null ones as empty."""
    config, sizes = Config(input_dir=path, **settings), sizes or Sizes()
    (source,) = sources_of(config)
    files, documents = discover(source.settings, PathSet(), set()).files, []
    for split in cut_input(files, source.settings, sizes):
        context = ReadContext(source.settings, Fields(config, source.settings), max_record_bytes, sizes)
        for records in InputSplitReader(split, context):
            values = [value for value in records.values if not isinstance(value, SkippedRecord)]
            for document in map(context.fields.document, values):
                documents.append("".join(document.pieces) if isinstance(document, LongText) else document or "")
    return documents


def save(folder, name, content):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path
