"""The write stage: token files to shards. `stage.py` is where to start."""
