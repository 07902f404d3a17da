"""Progress: one bar on a terminal, and a plain line now and then anywhere else."""

import os
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tqdm import tqdm

from pipeline.common import events
from pipeline.common.errors import size_text

_LINE_SECONDS = 10
_FIRST_LINE_SECONDS = 2


@dataclass
class _Work:
    """The progress of the work that is under way, in bytes."""

    label: str = ""
    title: str = ""
    total: int | None = None
    done: int = 0
    reused: int = 0  # the part of `done` that an earlier run did
    started: float = field(default_factory=time.monotonic)


class _Bar(tqdm):  # type: ignore[type-arg]
    """A tqdm bar without a thread of its own."""

    monitor_interval = 0


_Bar.set_lock(threading.RLock())  # tqdm's own lock would start a helper process on some systems


class Progress:
    """Shows progress: as a bar, or through `write_line` if that is given."""

    def __init__(self, write_line: Callable[[str], None] | None) -> None:
        self._write_line = write_line
        self._next_line = time.monotonic() + _FIRST_LINE_SECONDS
        self._work = _Work()
        self._tokens = 0
        self._bar: Any = None

    def update(self, event: events.Started | events.Advanced) -> None:
        if isinstance(event, events.Started):
            self._work = _Work(event.label, event.title or event.label, event.total)
            self._start_bar(self._work)
        elif event.label == self._work.label:
            self._work.done += event.bytes
            self._work.reused += event.bytes if event.reused else 0
            self._tokens += event.tokens
        work = self._work
        tokens = f"{tqdm.format_sizeof(self._tokens)} tokens" if self._tokens else ""
        if self._bar is not None:
            self._bar.initial = work.reused
            self._bar.set_postfix_str(tokens, refresh=False)
            self._bar.update(work.done - self._bar.n)
        elif self._write_line and time.monotonic() >= self._next_line and work.done:
            self._next_line = time.monotonic() + _LINE_SECONDS
            self._write_line(self._line(work, tokens))

    def _start_bar(self, work: _Work) -> None:
        if self._write_line:
            return
        if self._bar is None:
            self._bar = _Bar(
                desc=work.title,
                total=work.total,
                unit="B",
                unit_scale=True,
                dynamic_ncols=_has_width(),
                leave=False,
                smoothing=0,
                miniters=0,
                file=sys.stderr,
                ncols=None if _has_width() else 100,
                nrows=24,
            )
        else:
            self._bar.desc = work.title
            self._bar.total = work.total
            self._bar.reset()

    def _line(self, work: _Work, tokens: str) -> str:
        rate = (work.done - work.reused) / max(1e-3, time.monotonic() - work.started)
        done = f"{work.done / work.total:.0%} of {size_text(work.total)}" if work.total else size_text(work.done)
        left = f"ETA {tqdm.format_interval((work.total - work.done) / rate)}" if work.total and rate else ""
        return f"{work.title}: " + ", ".join(filter(None, [done, f"{rate / 1e6:.1f} MB/s", tokens, left]))

    def write_above(self, text: str) -> None:
        """Writes text to stderr, and draws the bar again below it."""
        if self._bar is not None:
            self._bar.clear()
        sys.stderr.write(text)
        sys.stderr.flush()
        if self._bar is not None:
            self._bar.refresh()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


def _has_width() -> bool:
    """Whether the terminal has a width. One that a script made may report 0, at which tqdm shows nothing."""
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns > 0
    except (OSError, ValueError):
        return False
