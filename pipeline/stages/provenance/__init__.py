"""The provenance stages: the table of what became of every document. They read rows, not tokens.

    tokenize ─▶ place lists: each record's file, line and id ───────────────────────────┐
    any stage ─▶ outcomes: which documents it skipped, and why ─┐                       ▼
    the final slices: which records hold which documents ───────┴▶ sort by document ─▶ join ─▶ NAME.documents/

The other stages leave their notes through `stages/outcomes.py`.
`sort_outcomes.py` is the sort, and `table.py` the join.
"""
