from pipeline.readers.discovery import PathSet


def test_it_answers_as_a_set_does():
    paths = [f"gs://corpus/\udcff{number}.jsonl" for number in range(200_000)]  # enough to share their first bytes
    taken = PathSet()
    for path in paths[::2]:
        taken.add(path)
    assert [path for path in paths if path in taken] == paths[::2]
