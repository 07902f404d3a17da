"""How a command ends: errors as messages, interrupts as one line, and the exit status."""

import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from pipeline import events
from pipeline.config import Config
from pipeline.console.terminal import Console
from pipeline.errors import PipelineError

INTERRUPTED = 130


def _interrupt(*_: object) -> None:
    # A second Ctrl-C must not cut the clearing up short.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt


@contextmanager
def reported(config: Config | None = None, after_interrupt: str = "") -> Iterator[Console]:
    """Shows what goes on inside, and turns a failure into `SystemExit`. `config` has the logging settings."""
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
