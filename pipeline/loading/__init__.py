"""Opens a finished dataset for training: `tf_dataset` and `open_dataset`."""
