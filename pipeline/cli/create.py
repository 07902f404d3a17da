"""`create`: a corpus in, a dataset out."""

from collections.abc import Sequence

from pipeline.cli.create_flags import parse_config
from pipeline.cli.outcome import reported
from pipeline.config.rules import runs_locally


def main(prog: str, arguments: Sequence[str]) -> int:
    config = parse_config(prog, arguments)
    resuming = "Run the same command to go on from here."
    if not runs_locally(config):
        resuming = "A job that was submitted goes on by itself. If none was, run the same command."
    with reported(config, resuming) as console:
        from pipeline.api import Launcher

        outcome = Launcher(config, console, owns_process=True).run()
        console.show_summary(outcome.lines, outcome.warnings)
    return 0
