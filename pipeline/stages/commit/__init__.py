"""The commit stage: moves a finished dataset into place, as one transaction."""
