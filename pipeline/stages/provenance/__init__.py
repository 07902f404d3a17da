"""The provenance stages: the table of what became of every document. They read rows, not tokens.

    tokenize ─▶ source lists: each record's file, line and id ──────────────────────────┐
    any stage ─▶ outcomes: which documents it skipped, and why ─┐                       ▼
    the final slices: which records hold which documents ───────┴▶ sort by document ─▶ join ─▶ NAME.documents/

`notes.py` is what the other stages call. `locate.py` is the sort, and `table.py` the join.
"""
