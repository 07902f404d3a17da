"""Measures --exclude_dataset and --exclude_ids: the peak memory of any process, and the bytes of the stored digests.

    exclude.py FOLDER EARLIER NEW IDS [FLAG...]

It runs NEW documents of 12 words against a dataset of EARLIER documents and a list of IDS ids. A tenth of the new
documents are really in that dataset, and a hundredth are listed. The rest of the dataset is not tokenized: its index of
digests is filled with random keys. FOLDER takes the input and the output. Pass --near_dedupe to measure the bands.
"""

import json
import os
import random
import string
import subprocess
import sys
from pathlib import Path

FILES = 8
DOCUMENTS_PER_INDEX_FILE = 1 << 17


def _create(*flags):
    """Runs the main command, and gives its use of resources."""
    usual = ["--encoder_path", "sample", "--id_field", "id", "--remainder", "keep"]
    process = subprocess.Popen([sys.executable, "-m", "pipeline.create_tfrecords", *usual, *map(str, flags)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the run failed")
    return usage


def _write_inputs(folder, new, ids):
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 7))) for _ in range(20_000)]
    (folder / "in").mkdir(parents=True)
    with open(folder / "earlier.jsonl", "w") as earlier:
        for part in range(FILES):
            with open(folder / f"in/{part}.jsonl", "w") as file:
                for number in range(part, new, FILES):
                    line = json.dumps({"id": f"page-{number}", "text": " ".join(rng.choices(words, k=12))}) + "\n"
                    file.write(line)
                    earlier.write(line if number % 10 == 1 else "")
    with open(folder / "ids.txt", "w") as file:
        file.writelines(f"page-{100 * number}\n" for number in range(ids))


def _fill_index(dataset, documents):
    """Adds files of random keys to a dataset's index of digests, until it has so many documents."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from pipeline.stages.exclude.digests import ROW_GROUP

    manifest = json.loads((dataset / "dataset.manifest.json").read_text())
    real = [file for file in manifest["provenance"] if file["holds"] == "digests"]
    schema = pq.read_schema(dataset / real[0]["path"])
    for start in range(sum(file["rows"] for file in real), documents, DOCUMENTS_PER_INDEX_FILE):
        rows = min(DOCUMENTS_PER_INDEX_FILE, documents - start)
        columns = [pa.array(range(start, start + rows), pa.int64())]
        for kind in schema.types[1:]:
            columns.append(pa.Array.from_buffers(kind, rows, [None, pa.py_buffer(os.urandom(rows * kind.byte_width))]))
        path = f"dataset.documents/_index-digests-random-{start}"
        pq.write_table(pa.table(columns, schema=schema), dataset / path, ROW_GROUP, use_dictionary=False)
        manifest["provenance"].append(real[0] | {"path": path, "rows": rows, "bytes": (dataset / path).stat().st_size})
    (dataset / "dataset.manifest.json").write_text(json.dumps(manifest))


def main(folder, earlier, new, ids, *flags):
    folder = Path(folder)
    _write_inputs(folder, int(new), int(ids))
    _create("--input", folder / "earlier.jsonl", "--output_dir", folder / "earlier", *flags)
    _fill_index(folder / "earlier", int(earlier))
    exclusions = ["--exclude_dataset", folder / "earlier", "--exclude_ids", folder / "ids.txt"]
    usage = _create("--input", folder / "in", "--output_dir", folder / "out", "--processes", 2, *exclusions, *flags)
    print(f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss * 1024 / 1e6:.0f} MB")
    manifest = json.loads((folder / "out/dataset.manifest.json").read_text())
    files = [file for file in manifest["provenance"] if file["holds"] == "digests"]
    print(f"{sum(file['bytes'] for file in files) / sum(file['rows'] for file in files):.1f} bytes a document")


if __name__ == "__main__":
    main(*sys.argv[1:])
