"""`python -m pipeline COMMAND`, and the `tfrecord-pipeline` script."""

import atexit
import gc
import importlib
import io
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pipeline import __version__
from pipeline.common import events
from pipeline.common.errors import PipelineError, SettingsError, did_you_mean, quote
from pipeline.common.terminal import Console, discard_unwritable_output, print_result, replace_closed_streams
from pipeline.config import Config

COMMANDS = {
    "create": "Turn a corpus into a dataset. The same as python -m pipeline.create_tfrecords.",
    "verify": "Check every byte of a dataset, or of any TFRecord files.",
    "show": "Decode records to text.",
    "trace": "Name the documents in a record, or say what became of a document.",
    "report": "Write one HTML page about a dataset.",
    "train-tokenizer": "Train a SentencePiece tokenizer on a corpus.",
}
_HELP = ("-h", "--help")
_OBJECTS_BETWEEN_COLLECTIONS = 20_000

INTERRUPTED = 130


def main(prog: str = "tfrecord-pipeline") -> int:
    """Runs the command that the process's arguments name."""
    name, *arguments = sys.argv[1:] or [""]
    if name == "--version":
        return _answer(__version__, 0)
    if name in _HELP and arguments:
        is_command = arguments[0] in COMMANDS
        name, *arguments = [arguments[0], "--help"] if is_command else ["create", "--help", *arguments]
    if name in ("", *_HELP):
        listing = "".join(f"\n  {command:<17}{about}" for command, about in COMMANDS.items())
        usage = f"usage: {prog} COMMAND [flags]\n\ncommands:{listing}\n\nEach has its own --help."
        return _answer(usage, 0 if name else SettingsError.exit_status)
    if not name.startswith("-"):
        name = {"create_tfrecords": "create"}.get(name.replace("-", "_"), name.replace("_", "-"))
    return run_command(name, f"{prog} {name}", arguments)


def run_command(name: str, prog: str, arguments: Sequence[str]) -> int:
    """Runs one of `COMMANDS`, and returns its exit status. `prog` is how its help names it."""

    def command() -> int:
        if name not in COMMANDS:
            hint = (
                "To make a dataset, type create before the flags. " if name[0] == "-" else did_you_mean(name, COMMANDS)
            )
            raise SettingsError(f"unknown command {quote(name)}", f"{hint}The commands: {', '.join(COMMANDS)}.")
        status: int = importlib.import_module(f"pipeline.cli.{name.replace('-', '_')}").main(prog, arguments)
        return status

    return _run(command, arguments)


def _run(command: Callable[[], int], arguments: Sequence[str]) -> int:
    """Runs a command in this process, and returns its exit status."""
    _set_up_process()
    try:
        return command()
    except PipelineError as error:
        # The flags could not be parsed, so --log_format is looked for by hand.
        wants_json = re.search(r"--log[_-]format[= ]json\b", " ".join(arguments))
        Console(Config(log_format="json" if wants_json else "text")).show_error(error)
        return error.exit_status
    except KeyboardInterrupt:  # before `reported` takes over, such as during an import
        Console(Config()).show_error(PipelineError("interrupted."))
        return INTERRUPTED
    except BrokenPipeError:
        return 0
    finally:
        discard_unwritable_output()


def _answer(text: str, status: int) -> int:
    """Prints the version or the list of commands."""

    def command() -> int:
        print_result(text)
        return status

    return _run(command, [])


def _set_up_process() -> None:
    replace_closed_streams()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a terminal that is not UTF-8 must not fail a finished run
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # or NumPy's import sets a thread spinning on every core
    # Imports make many objects and no garbage. Searching those, as they come and at the end, takes half a second.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


@contextmanager
def reported(config: Config | None = None, after_interrupt: str = "") -> Iterator[Console]:
    """Shows the block's progress and logs, and turns a failure into a message and `SystemExit`.

    Args:
        config: Has the logging settings.
        after_interrupt: What to advise after Ctrl-C.
    """
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    with Console(config or Config()) as console:
        events.relay_logging()
        try:
            yield console
        except PipelineError as error:
            console.show_error(error)
            raise SystemExit(error.exit_status) from None
        except KeyboardInterrupt:
            console.show_error(PipelineError(f"interrupted. {after_interrupt}".strip()))
            raise SystemExit(INTERRUPTED) from None
        except BrokenPipeError:
            pass  # as under `| head`
        except Exception:
            console.show_error(PipelineError(f"this is a bug in tfrecord-pipeline:\n{traceback.format_exc().rstrip()}"))
            raise SystemExit(1) from None


def _interrupt(*_: object) -> None:
    # A second Ctrl-C must not cut the clearing up short.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt
