"""Makes a dataset from the rows of an SQLite query, in a Beam pipeline of your own.

    python examples/from_sqlite.py OUTPUT_DIR [DATABASE]

The database needs a table `articles(id, body, draft)`. Without one, the script fills one from examples/corpus.
"""

import json
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

import pipeline

QUERY = "SELECT id, body FROM articles WHERE NOT draft"


def query_rows(database):
    with closing(sqlite3.connect(database)) as connection:
        connection.row_factory = sqlite3.Row
        for row in connection.execute(QUERY):
            yield dict(row)


def write_dataset(database, output_dir):
    config = pipeline.Config(text_field="body", encoder_path="sample", chunk_size=128, output_dir=output_dir)
    # This is Beam's in-process runner. Its default one would first download Prism.
    with beam.Pipeline(FnApiRunner(), PipelineOptions([])) as p:
        (
            p
            | beam.Create([str(database)])
            | beam.FlatMap(query_rows)
            | beam.Map(lambda row: (row["id"], row))  # the key decides the order
            | pipeline.WriteDataset(config)
            | beam.Map(lambda manifest: print(f"{manifest['splits']['train']['records']} records in {output_dir}"))
        )


def make_sample_database(database):
    lines = (Path(__file__).parent / "corpus/articles.jsonl").read_text(encoding="utf-8").splitlines()
    rows = [(article["text"],) for article in map(json.loads, lines)]
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("CREATE TABLE articles (id INTEGER PRIMARY KEY, body TEXT, draft DEFAULT 0)")
        connection.executemany("INSERT INTO articles (body) VALUES (?)", rows)
    return database


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        database = sys.argv[2] if len(sys.argv) == 3 else make_sample_database(Path(scratch, "articles.db"))
        write_dataset(database, sys.argv[1])
