"""The one writer to the terminal and the log file."""

import json
import logging
import os
import sys
import threading
import time
import traceback
from contextlib import ExitStack, suppress
from typing import IO, Any, Protocol, Self

from pipeline.common import events
from pipeline.common.errors import DatasetWarning, PipelineError, SettingsError, printable

_STDERR_DESCRIPTOR = 2


class LogSettings(Protocol):
    """The settings that say what is shown, and where. A `Config` has them."""

    @property
    def log_level(self) -> str: ...
    @property
    def log_format(self) -> str: ...
    @property
    def log_file(self) -> str | None: ...
    @property
    def quiet(self) -> bool: ...


class Console:
    """Shows logs, progress, errors and the summary. While it is entered, it gets every event."""

    def __init__(self, config: LogSettings) -> None:
        self._config = config
        self._lock = threading.RLock()
        self._open = ExitStack()
        self._file_level = logging.getLevelNamesMapping()[config.log_level.upper()]
        self._level = max(self._file_level, logging.WARNING) if config.quiet else self._file_level
        self._file: IO[str] | None = None
        self._progress: Any = None
        self.saw_reused_work = False

    def __enter__(self) -> Self:
        replace_closed_streams()
        if self._config.log_file:
            try:
                os.makedirs(os.path.dirname(self._config.log_file) or ".", exist_ok=True)
                self._file = open(self._config.log_file, "a", buffering=1, encoding="utf-8")
            except OSError as error:
                raise SettingsError(
                    f"--log_file {self._config.log_file} cannot be written: {error.strerror}", "Choose another path."
                ) from error
        self._open.enter_context(events.sent_to(self._show))
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()
        self._end_progress()
        if self._file:
            with suppress(OSError):
                self._file.close()
            self._file = None

    def _show(self, event: events.Event) -> None:
        with self._lock:
            if isinstance(event, events.Log):
                self._log(event)
            else:
                if isinstance(event, events.Advanced) and event.reused and not self.saw_reused_work:
                    self.saw_reused_work = True
                    events.info("Resuming: work that an earlier run finished is reused.")
                if self._level <= logging.INFO:
                    self._progress = self._progress or self._new_progress()
                    self._progress.update(event)

    def _new_progress(self) -> Any:
        from pipeline.common.progress import Progress  # imports tqdm, which --quiet does without

        has_bar = self._config.log_format == "text" and (sys.stderr.isatty() or "ipykernel" in sys.modules)
        return Progress(None if has_bar else events.info)

    def _end_progress(self) -> None:
        if self._progress:
            self._progress.close()

    def _log(self, log: events.Log, on_terminal: bool = True) -> None:
        """Formats a line, and writes it to the log file and the terminal, as far as their levels allow."""
        if log.level < self._file_level:
            return
        level = logging.getLevelName(log.level).lower()
        if self._config.log_format == "json":
            entry = {"time": round(time.time(), 3), "level": level, "message": log.message, "pid": log.pid}
            text = json.dumps(entry | {"source": log.sender or "launcher"}) + "\n"
        else:
            tag = f"[{log.sender}] " if log.sender else ""
            lines = (log.message if log.level == logging.INFO else f"{level}: {log.message}").split("\n")
            text = "".join(f"{tag}{printable(line.expandtabs())}\n" for line in lines)
        # A closed pipe or a full disk under the log is no reason to lose the run.
        if self._file:
            with suppress(OSError):
                self._file.write(text)
        if on_terminal and log.level >= self._level:
            with suppress(OSError):
                if self._progress:
                    self._progress.write_above(text)
                else:
                    print(text, end="", file=sys.stderr, flush=True)

    def show_error(self, error: PipelineError) -> None:
        """Shows each of an error's problems, and at the debug level its traceback."""
        self._end_progress()
        self._log(events.Log(logging.DEBUG, "".join(traceback.format_exception(error)).rstrip()))
        for problem in error.problems:
            self._log(events.Log(logging.ERROR, str(problem)))

    def show_summary(self, lines: list[str], warnings: list[DatasetWarning]) -> None:
        """Prints the summary on stdout. Whoever sends that elsewhere still gets the warnings on stderr."""
        self._end_progress()
        try:
            is_one_stream = os.path.sameopenfile(sys.stdout.fileno(), sys.stderr.fileno())
        except (OSError, ValueError):
            is_one_stream = False
        for line in lines:
            self._log(events.Log(logging.INFO, line), on_terminal=False)
        for warning in warnings:
            self._log(events.Log(logging.WARNING, str(warning)), on_terminal=not is_one_stream)
        try:
            print("\n".join(map(printable, [*lines, *(f"warning: {warning}" for warning in warnings)])), flush=True)
        except BrokenPipeError:
            pass  # the reader has seen enough
        except OSError as error:
            # The work is done, so this is no failure.
            message = "\n".join([f"stdout cannot be written ({error.strerror}), so the summary is here:", *lines])
            self._log(events.Log(logging.WARNING, message))


def print_result(text: str) -> None:
    """Prints what a command was run for. Raises `BrokenPipeError` if the reader has gone, as `head` does."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise PipelineError(f"stdout cannot be written: {error.strerror}", "Send it somewhere else.") from error


def replace_closed_streams() -> None:
    """Puts the null device in place of each standard stream that is closed.

    Otherwise the next file to be opened would get its descriptor, and a library's message could land in a shard.
    """
    descriptor = os.open(os.devnull, os.O_RDWR)  # the lowest that is free
    while descriptor <= _STDERR_DESCRIPTOR:
        os.set_inheritable(descriptor, True)
        descriptor = os.open(os.devnull, os.O_RDWR)
    os.close(descriptor)
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None or getattr(stream, "closed", False):
            setattr(sys, name, open(os.devnull, "w", errors="backslashreplace"))  # noqa: SIM115


def discard_unwritable_output() -> None:
    """Drops what stdout and stderr hold and cannot write, on which Python would fail as it exits."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            with suppress(OSError), open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())
