"""JSON Lines as a container: one object for each document, plain or as one stream of gzip or zstd."""

import array
import gzip
import io
import itertools
import sys
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

import msgspec

from pipeline import storage
from pipeline.common.errors import plural
from pipeline.common.ragged import Ragged
from pipeline.datasets.containers.base import Writable
from pipeline.datasets.containers.example import MalformedRecord
from pipeline.datasets.containers.shard_reader import Payload, Record, RecordBytesReader
from pipeline.datasets.containers.text_rows import TextContainer, groups_of, record_of

_GZIP_LEVEL = 4  # higher levels take twice as long, and save little


def _zstd() -> Any:
    """The library, which a training machine may lack."""
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


class JsonLinesReader(RecordBytesReader):
    """Finds records by reading the lines before them. It keeps no file open between reads."""

    checks = "each file's SHA-256, and every row's fields and types"

    _offsets: "array.array[int]"  # where each line starts and the last one ends, after `prepare`

    def parse(self, data: bytes) -> Record:
        try:
            row = msgspec.json.decode(data)
        except (ValueError, RecursionError, msgspec.DecodeError) as error:
            raise MalformedRecord(f"the line is not JSON ({error})") from error
        return record_of(row, self.dataset.manifest.features)

    def prepare(self) -> None:
        sizes = (len(payload.data) for payload in self.payloads(0, self.shard.records))
        self._offsets = array.array("q", itertools.accumulate(sizes, initial=0))

    def payload(self, number: int) -> Payload:
        start, stop = self._offsets[number : number + 2]
        return Payload(number, start, storage.read_range(self.path, start, stop - start))

    def payloads(self, start: int, stop: int) -> Iterator[Payload]:
        self.require_intact()
        with storage.open_read(self.path) as file:
            yield from itertools.islice(self.scan_payloads(file), start, stop)

    def scan_payloads(self, file: IO[bytes]) -> Iterator[Payload]:
        compression = self.dataset.manifest.compression
        damage: tuple[type[Exception], ...] = (EOFError, zlib.error, gzip.BadGzipFile)
        lines: Iterable[bytes] = file
        if compression == "gzip":
            lines = gzip.GzipFile(fileobj=file, mode="rb")
        elif compression == "zstd":
            lines = io.BufferedReader(_zstd().ZstdFile(file))
            damage += (_zstd().ZstdError,)
        number = 0
        offset = 0
        try:
            for line in lines:
                yield Payload(number, offset, line)
                number += 1
                offset += len(line)
        except damage as error:
            raise self.damaged(number, offset, f"the {compression} stream is cut off or corrupt ({error})") from error
        if number != self.shard.records:
            expected = plural(self.shard.records, "record")
            raise self.damaged(number, offset, f"the file ends here, and the manifest says {expected}")


class JsonLinesContainer(TextContainer):
    """Writes UTF-8, with `text` as the first key of each line."""

    name = "jsonl"
    extension = "jsonl"
    other_extensions = ("jsonl.gz", "jsonl.zst")
    reader = JsonLinesReader
    libraries = ("msgspec",)

    def write_shard(self, blocks: Iterable[Ragged], shard: Writable, index: Writable | None, scratch: str) -> None:
        compressor = self._compressor()
        for group in groups_of(blocks):
            lines = group.values.data
            shard.write(compressor.compress(lines) if compressor else lines)
        if compressor:
            shard.write(compressor.flush())

    def _compressor(self) -> Any:
        if self.config.compression == "zstd":
            return _zstd().ZstdCompressor(options={_zstd().CompressionParameter.checksum_flag: 1})
        return zlib.compressobj(_GZIP_LEVEL, wbits=31) if self.config.compression == "gzip" else None
