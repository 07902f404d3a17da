"""`CreateDataset`, `WriteDataset` and `ReadDataset`, for a user's own Beam pipeline."""
