"""Runs a job's stages on a Ray cluster that exists already.

    launcher (executor.py) ─▶ driver (driver.py) ─▶ Ray's worker (node.py) ─▶ the process that runs the task

The first and the last arrow are each a `ProcessPool` of one process. So a task runs exactly as it does in a local run,
and the launcher never imports Ray, which would print to its terminal, take its signals, and store its command line.
"""
