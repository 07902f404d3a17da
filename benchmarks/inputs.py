"""The corpus in the other shapes that are timed. Each is made once, in the scratch folder."""

import itertools
import json
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import zstandard


class Inputs:
    def __init__(self, corpus, scratch):
        self.corpus, self._scratch = Path(corpus), Path(scratch)
        self._parts = sorted(self.corpus.glob("*.jsonl.zst"))

    def texts(self):
        return [json.loads(line)["text"] for line in self._plain().splitlines()]

    def _plain(self):
        return b"".join(zstandard.open(part).read() for part in self._parts)

    def shape(self, name, *arguments):
        folder = self._scratch / "-".join(map(str, (name, *arguments)))
        if not folder.exists():
            shutil.rmtree(partial := folder.with_suffix(".partial"), ignore_errors=True)
            partial.mkdir(parents=True)
            getattr(self, name)(partial, *arguments)
            partial.rename(folder)
        return folder

    def times(self, folder, copies):
        for copy, part in itertools.product(range(copies), self._parts):
            shutil.copy(part, folder / f"{copy}-{part.name}")

    def one_jsonl(self, folder, copies):
        with open(folder / "all.jsonl", "wb") as file:
            file.writelines([self._plain()] * copies)

    def one_zst(self, folder, copies):
        (folder / "all.jsonl.zst").write_bytes(b"".join(part.read_bytes() for part in self._parts) * copies)

    def one_parquet(self, folder, copies):
        table = pa.table({"text": self.texts()})
        pq.write_table(pa.concat_tables([table] * copies), folder / "all.parquet")

    def one_among_many(self, folder, copies):
        self.one_zst(folder, copies - 1)
        lines = self._plain().splitlines(keepends=True)
        for number in range(500):
            (folder / f"small-{number}.jsonl").write_bytes(b"".join(lines[number::500]))

    def _cut(self, count):
        whole = "".join(self.texts())
        return [whole[len(whole) * n // count : len(whole) * (n + 1) // count] for n in range(count)]

    def small_files(self, folder, count):
        for number, text in enumerate(self._cut(count)):
            (folder / str(number // 1000)).mkdir(exist_ok=True)
            (folder / f"{number // 1000}/{number}.txt").write_text(text, "utf-8")

    def small_records(self, folder, count):
        _write_parts(folder, self._cut(count), 8)

    def one_liners(self, folder, count):
        lines = [line for text in self.texts() for line in text.split("\n") if line.strip()]
        _write_parts(folder, list(itertools.islice(itertools.cycle(lines), count)), 40)


def _write_parts(folder, texts, parts):
    for part in range(parts):
        lines = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts[part::parts])
        (folder / f"part-{part}.jsonl.zst").write_bytes(zstandard.compress(lines.encode()))
