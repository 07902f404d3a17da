"""The tokenize stage: each input split's documents to token files. `stage.py` is where to start."""
