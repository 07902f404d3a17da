import gzip
import random
import zlib

from pipeline.datasets.containers.tfrecord import Gzip


class SensitiveToCuts:
    """A zlib whose bytes show every cut in its input."""

    def __init__(self, real):
        self.real, self.flush = real, real.flush

    def compress(self, data):
        return self.real.compress(data) + self.real.flush(zlib.Z_SYNC_FLUSH)


def test_the_bytes_do_not_depend_on_how_the_records_arrive(monkeypatch):
    real, data = zlib.compressobj, random.Random(0).randbytes(700_000)
    monkeypatch.setattr(zlib, "compressobj", lambda *level, **options: SensitiveToCuts(real(*level, **options)))
    results = set()
    for step in (999, 1 << 18, len(data)):
        compressor = Gzip()
        parts = [compressor.compress(data[start : start + step]) for start in range(0, len(data), step)]
        results.add(b"".join(parts) + compressor.flush())
    assert [gzip.decompress(result) for result in results] == [data]
