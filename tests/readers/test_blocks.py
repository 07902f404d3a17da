import itertools
import random

import pytest

from pipeline.readers.blocks import lines


@pytest.mark.parametrize("seed", range(30))
def test_lines_equal_splitlines_wherever_the_blocks_end(seed):
    rng = random.Random(seed)
    data, limit = bytes(rng.choices(b"abc\n", k=rng.randrange(200))), rng.choice([1, 3, 6, 1000])
    cuts = sorted([0, len(data), *rng.choices(range(len(data) + 1), k=rng.choice([0, 5, 100]))])
    found = lines((data[start:stop] for start, stop in itertools.pairwise(cuts)), limit)
    expected = [line if len(line.rstrip(b"\n")) <= limit else None for line in data.splitlines(keepends=True)]
    assert list(itertools.chain.from_iterable(found)) == expected
