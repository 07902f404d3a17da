"""The executor for this machine, and its pool of processes."""
