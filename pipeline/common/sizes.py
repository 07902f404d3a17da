"""The sizes into which a job cuts its work."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    """How much a job holds, reads or writes at a time.

    Tests shrink these, so that a small corpus takes the paths of a huge one. Only `max_group_tokens` changes a shard's
    bytes.
    """

    # Reading and tokenizing.
    min_range_bytes: int = 4 << 20  # of a large file's input splits
    sorted_documents_bytes: int = 16 << 20  # in a file of WriteDataset's, on average
    block_bytes: int = 1 << 17  # that a file is read in
    long_text_bytes: int = 4 << 20  # a text file's longer document is read in pieces
    batch_characters: int = 1 << 19
    long_document_characters: int = 4 << 20  # a longer document is tokenized in pieces
    piece_characters: int = 1 << 18  # well above three times the context that a piece is given
    exactly_counted_tokens: int = 1 << 18  # of each input split, for the commonest tokens

    # Token files.
    token_file_bytes: int = 32 << 20
    max_gap_bytes: int = 1 << 18  # between documents that one request fetches together

    # The external sort.
    sort_task_bytes: int = 64 << 20  # that a task holds at a time
    bucket_bytes: int = 40 << 20
    fan_out: int = 64
    queues_per_level: int = 16  # of the links that wait while clusters are resolved

    # Large jobs.
    many_tasks: int = 1 << 13  # a stage with more work gives more of it to each task, or more tasks to each bundle
    many_token_files: int = 1 << 11  # a job with more deletes and moves its files in tasks
    prefix_digits: int = 2  # of the names that one task deletes
    files_per_move: int = 64
    ray_bundle_tasks: int = 1 << 15  # that are held uncompressed, with their results

    # Provenance.
    source_list_records: int = 1 << 14  # and so the rows in a row group of the table

    # Packing and writing.
    packed_batch_tokens: int = 1 << 20
    packed_file_segments: int = 1 << 14  # a shard reads all the rows of each token file that it touches
    read_tokens: int = 1 << 21  # by all of a write task's threads together
    block_tokens: int = 1 << 18  # records are built this many tokens at a time, which keeps the arrays in cache
    max_group_tokens: int = 1 << 23  # that are packed together
