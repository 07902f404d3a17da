"""In which order a machine runs a stage's tasks, with how many threads, and what progress calls the stage."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pipeline.runtime.stage import AnyStage, StageWithoutTasks

MAX_THREADS = 16  # more would only wait for the thread that reads and writes, and hold memory
_IDLE_SHARE = 0.2  # of a core, that is not worth one more thread


class Scheduled(NamedTuple):
    """One task's place in the queue."""

    number: int
    threads: int


def schedule(costs: Sequence[int], cores: int) -> list[Scheduled]:
    """Largest first, so that the last to end is small.

    A task that is several cores' share gets as many threads. So do the tasks of a last round that leaves cores idle.
    """
    total = max(1, sum(costs))
    order = sorted(range(len(costs)), key=lambda number: -costs[number])
    threads = [math.ceil(cores * costs[number] / total - _IDLE_SHARE) for number in order]
    full_rounds, left_over = divmod(len(costs), cores)
    if full_rounds and left_over:
        threads[-left_over:] = [cores // left_over] * left_over
    return [Scheduled(number, min(max(1, count), MAX_THREADS)) for number, count in zip(order, threads, strict=True)]


def progress_title(stage: AnyStage, stages: Sequence[AnyStage]) -> str:
    """A title such as "step 3 of 6: shuffle, pass 1 of 2". Stages without tasks take no time, and are not counted."""
    steps = list(dict.fromkeys(one.step for one in stages if not isinstance(one, StageWithoutTasks)))
    passes = [one.name for one in stages if one.step == stage.step]
    title = f"step {steps.index(stage.step) + 1} of {len(steps)}: {stage.step}"
    return title + (f", pass {passes.index(stage.name) + 1} of {len(passes)}" if len(passes) > 1 else "")
