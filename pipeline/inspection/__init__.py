"""Looking at a finished dataset: `verify`, `show`, `report`, `trace`, and the summary of a run."""
