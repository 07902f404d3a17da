"""Turns input paths into records.

1. `discovery` lists an input's files, and `selection` says which of them are data.
2. `input_splits` cuts them into input splits, and reads one.
3. Reading a file undoes its `compression`, finds its format by `sniffing`, and calls that reader in `formats`.
4. `fields` takes the document out of each record.
"""
