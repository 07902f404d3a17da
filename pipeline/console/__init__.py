"""What the user sees: log lines, the progress bar and the summary. Only the launcher writes them."""
