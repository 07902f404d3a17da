import random

import pytest

from pipeline.common import compressed_list
from pipeline.common.compressed_list import CompressedList


class Names(CompressedList[str]):
    item_type = str


@pytest.mark.parametrize("count", [0, 1, 5, 6, 47])
def test_it_behaves_as_a_list(monkeypatch, count):
    monkeypatch.setattr(CompressedList, "page_items", 5)
    monkeypatch.setattr(compressed_list, "LONG", 11)
    monkeypatch.setattr(compressed_list, "MAX_BYTES_IN_MEMORY", 40)
    rng = random.Random(count)
    plain = [rng.choice(["é", "\udcff", "a\n"]) * rng.randrange(4) for _ in range(count)]
    names = Names.of(plain[:3], iter(plain[3:]))
    assert (list(names), len(names), bool(names)) == (plain, count, bool(plain))
    assert [names[index] for index in range(-count, count)] == plain * 2
    assert (names[2:13], names[::4]) == (plain[2:13], plain[::4])
    assert list(Names.sorted(names, key=len)) == sorted(plain, key=len)
    assert list(Names.if_long(names)) == plain
    with pytest.raises(IndexError):
        names[count]
