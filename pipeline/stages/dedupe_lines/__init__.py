"""The stages of --dedupe_lines, which take the place of the tokenize stage.

    read ─▶ text files ─▶ sort the lines' keys by digest ─▶ sort the repeats by text file
                └────────────────────────────────────────────────────┴▶ remove the repeats, and tokenize

A text file is laid out as a token file is, and holds the documents as the steps left them. `texts.py` writes these
files, `repeats.py` is the two sorts, and `tokenize.py` leaves the same state as the tokenize stage of any other job.
"""
