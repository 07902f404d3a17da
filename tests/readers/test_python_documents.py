"""Tables, missing values and bytes in `documents=`."""

import datetime
import decimal
import json
import subprocess
import sys
import uuid
from collections import namedtuple

import pandas as pd
import pyarrow as pa
import pytest

import pipeline
from tests.support import Made, random_documents

TEXTS = random_documents(600, words=(3, 6))
WITH_GAP = [*TEXTS[:300], None, *TEXTS[300:]]
COLUMNS = {"id": list(range(len(WITH_GAP))), "text": WITH_GAP, "image": [b"\xff"] * len(WITH_GAP)}


@pytest.fixture
def run(tmp_path, tokenizers):
    def run(documents, **settings):
        output = tmp_path / "from-python"
        config = pipeline.Config(encoder_path=tokenizers["bpe"], output_dir=output, packing="none", **settings)
        return Made(output, pipeline.run(config, documents=documents))

    return run


FORMS = {
    "data frame": lambda: pd.DataFrame(COLUMNS, index=range(len(WITH_GAP), 0, -1)),
    "data frame with NA": lambda: pd.DataFrame(COLUMNS).astype({"text": "string"}),
    "series": lambda: pd.Series(WITH_GAP, dtype="string"),
    "records with NaN": lambda: [{"text": text or float("nan")} for text in WITH_GAP],
    "table": lambda: pa.Table.from_batches(pa.table(COLUMNS).to_batches(400)),
    "record batch": lambda: pa.record_batch(COLUMNS),
    "reader": lambda: pa.table(COLUMNS).to_reader(100),
    "column": lambda: pa.table(COLUMNS)["text"],
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_is_read_by_rows(make, run, form):
    made = run(FORMS[form]())
    assert made.manifest["documents"]["skipped"] == {"empty": 1}
    assert made.shards() == make(TEXTS, packing="none").shards()


@pytest.mark.parametrize("table", [pd.DataFrame, pa.table])
def test_a_missing_column_lists_the_others(run, table):
    with pytest.raises(pipeline.DataError, match='found the fields "id", "body"'):
        run(table({"id": [1], "body": ["Owls fly."]}))


def test_a_column_named_twice_is_refused(run):
    with pytest.raises(pipeline.DataError, match='several columns named "text"'):
        run(pd.DataFrame([["a", "b"]], columns=["text", "text"]))


@pytest.mark.parametrize(("second", "what"), [(b"Elk", "the document"), ({"text": b"Elk"}, 'field "text"')])
def test_bytes_are_refused(run, second, what):
    with pytest.raises(pipeline.DataError, match=f"(?s)item 2: {what} is bytes, not text.*decode"):
        run(["Owls fly.", second])


def test_plain_documents_need_no_pandas():
    code = (
        "import sys; from pipeline.readers.python_documents import document_blocks;"
        "list(document_blocks([{'text': None}], ['text'])); sys.exit('pandas' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


Meta = namedtuple("Meta", "number")


@pytest.mark.parametrize(
    ("value", "where"),
    [
        (lambda number: decimal.Decimal(number) / 10, "value < 1"),
        (lambda number: datetime.date(2000 + number, 1, 1), "value < '2010'"),
        (lambda number: uuid.UUID(int=number), f"value < '{uuid.UUID(int=10)}'"),
        (Meta, "value.number < 10"),
        (lambda number: [Meta(decimal.Decimal(number))], "value[0].number < 10"),
    ],
)
def test_a_databases_values_can_be_filtered_by(make, run, value, where):
    made = run([{"text": text, "value": value(number)} for number, text in enumerate(TEXTS[:30])], where=where)
    assert made.shards() == make(TEXTS[:10], packing="none").shards()


def test_lines_of_json_that_were_not_parsed_are_refused(run):
    lines = [json.dumps({"body": text}) + "\n" for text in TEXTS]
    with pytest.raises(pipeline.DataError, match=r"json\.loads"):
        run(lines)
    assert run([{"text": line} for line in lines]).manifest["documents"]["kept"] == len(TEXTS)


def test_filters_that_leave_nothing_are_not_blamed_on_validation(run, tmp_path):
    (tmp_path / "held-out.txt").write_text("Only this is kept.")
    with pytest.raises(pipeline.DataError, match="any filters"):
        run(TEXTS, where="'Only this' in text", validation_input=tmp_path / "held-out.txt")
