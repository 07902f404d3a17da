"""What every package may use: errors, events, the terminal, hashing, and the batch types."""
