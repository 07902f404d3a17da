"""What a run reports about its data: the accounting, token statistics, warnings and the manifest."""
