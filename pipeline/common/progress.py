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

LINE_SECONDS = 10
_FIRST_LINE_SECONDS = 2


@dataclass
class _Step:
    """The progress of the step that is under way, in bytes."""

    name: str = ""
    title: str = ""
    total: int | None = None
    done: int = 0
    reused: int = 0
    started: float = field(default_factory=time.monotonic)


class _Bar(tqdm):  # type: ignore[type-arg]
    """A tqdm bar without a thread of its own."""

    monitor_interval = 0


_Bar.set_lock(threading.RLock())  # tqdm's own lock would start a helper process on some systems


class Progress:
    """Shows the steps' progress: as a bar, or through `write_line` if that is given."""

    def __init__(self, write_line: Callable[[str], None] | None) -> None:
        self._write_line = write_line
        self._next_line = time.monotonic() + _FIRST_LINE_SECONDS
        self._step = _Step()
        self._tokens = 0
        self._bar: Any = None

    def update(self, event: events.Started | events.Advanced) -> None:
        if isinstance(event, events.Started):
            self._step = _Step(event.step, event.title or event.step, event.total)
            self._start_bar(self._step)
        elif event.step == self._step.name:
            self._step.done += event.bytes
            self._step.reused += event.bytes * event.reused
            self._tokens += event.tokens
        step = self._step
        tokens = f"{tqdm.format_sizeof(self._tokens)} tokens" if self._tokens else ""
        if self._bar is not None:
            self._bar.initial = step.reused
            self._bar.set_postfix_str(tokens, refresh=False)
            self._bar.update(step.done - self._bar.n)
        elif self._write_line and time.monotonic() >= self._next_line and step.done:
            self._next_line = time.monotonic() + LINE_SECONDS
            self._write_line(self._line(step, tokens))

    def _start_bar(self, step: _Step) -> None:
        if self._write_line:
            return
        if self._bar is None:
            self._bar = _Bar(
                desc=step.title,
                total=step.total,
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
            self._bar.desc = step.title
            self._bar.total = step.total
            self._bar.reset()

    def _line(self, step: _Step, tokens: str) -> str:
        rate = (step.done - step.reused) / max(1e-3, time.monotonic() - step.started)
        done = f"{step.done / step.total:.0%} of {size_text(step.total)}" if step.total else size_text(step.done)
        left = f"ETA {tqdm.format_interval((step.total - step.done) / rate)}" if step.total and rate else ""
        return f"{step.title}: " + ", ".join(filter(None, [done, f"{rate / 1e6:.1f} MB/s", tokens, left]))

    def write_above(self, text: str) -> None:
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
    """A terminal that a script made may report a width of 0, at which tqdm shows nothing."""
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns > 0
    except (OSError, ValueError):
        return False
