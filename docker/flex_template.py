"""What a Flex Template's launcher runs. It passes each parameter once, as --name=value."""

import shlex
import sys

from pipeline.cli.main import run_command
from pipeline.config import Config
from pipeline.config.declaration import declarations


def spread(argument: str) -> list[str]:
    """A parameter is one string, so a list is written as in a shell: input_dir=gs://b/one 'gs://b/and two'."""
    flag, _, value = argument.partition("=")
    if flag == "--labels":  # the job's own, from the launcher
        return [argument]
    flag = "--labels" if flag == "--class_labels" else flag
    declared = declarations(Config).get(flag.removeprefix("--"))
    if not (declared and declared.many and value):
        return [argument]
    return [f"{flag}={item}" for item in shlex.split(value)]


if __name__ == "__main__":
    flags = [flag for argument in sys.argv[1:] for flag in spread(argument)]
    raise SystemExit(run_command("create", "tfrecord-pipeline create", flags))
