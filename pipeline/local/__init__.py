"""Runs a job's tasks on this machine: the process pool, and what the machine allows."""
