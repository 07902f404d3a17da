"""What every stage is built on: the `Stage` class, the job, checkpoints, token files and the external sort."""
