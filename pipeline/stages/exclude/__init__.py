"""The stages of --exclude_dataset and --exclude_ids, which are near-dedupe's with other keys. No token is read.

    the listed documents, read again ─┐
    the earlier datasets' digests ────┼▶ sort the keys ─▶ clusters ─▶ drop lists
    this job's documents ─────────────┘

All are compared by their content keys: a digest and, with --near_dedupe, the bands. Those depend on the text after the
steps, and not on the tokenizer, the objective, the labels or --dedupe_lines. A digest of the text as it was read is one
more key, so that the steps may differ too. What is excluded comes first, so it is the first of its cluster, and all the
rest of that cluster is dropped.

`listed.py` finds the listed documents, `digests.py` stores and reads a dataset's keys, and `clusters.py` is the sort.
"""
