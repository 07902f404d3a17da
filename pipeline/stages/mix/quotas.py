"""How many tokens each input gives to a mixture."""

from collections.abc import Sequence
from typing import NamedTuple

from pipeline.config.sources import TRAIN
from pipeline.errors import DataError, plural, printable
from pipeline.runtime.job import TaskContext
from pipeline.runtime.state import State

_MAX_EPOCHS = 10_000
_HARMLESS_REMAINDER = 0.004  # as a share of the mixture


class Quota(NamedTuple):
    """What an input gives: all its documents so many times, and then a sample of so many tokens."""

    available: int  # its training tokens
    copies: int
    sampled: int


def mixture_size(weights: Sequence[float], available: Sequence[float], budget: int | None) -> float:
    """The tokens of a mixture: the budget, or else the most that repeat nothing."""
    return budget or min(tokens / weight for tokens, weight in zip(available, weights, strict=True))


def quotas_of(context: TaskContext, state: State) -> list[Quota]:
    """Each training input's quota, from the slices that the select stage left."""
    sources = [source for source in context.job.sources if source.weight]
    weights = [source.weight for source in sources if source.weight]
    available = [0] * len(sources)
    for one in state.slices_of(TRAIN):
        available[one.input] += one.tokens
    paths = [printable(source.settings.path) for source in sources]
    if 0 in available:
        raise DataError(
            f"{paths[available.index(0)]} cannot have its share of the mixture: none of its documents is left to train "
            "on, after the filters, the removal of duplicates and the validation split",
            "Leave this input and its weight out, or drop less of it.",
        )

    total = round(mixture_size(weights, available, context.job.config.max_tokens))
    window = context.objective.window or 1
    if context.objective.drops_remainder and _HARMLESS_REMAINDER * total < window <= total:
        total -= total % window  # or else the last input would lose all of the remainder

    quotas = []
    for number, (path, tokens) in enumerate(zip(paths, available, strict=True)):
        # Rounding the running sum makes the quotas add up to the total.
        wanted = round(total * sum(weights[: number + 1])) - round(total * sum(weights[:number]))
        if not context.job.config.max_tokens:
            wanted = min(wanted, tokens)
        if wanted > _MAX_EPOCHS * tokens:
            raise DataError(
                f"{path} has {plural(tokens, 'token')} to train on, so its share of {wanted:,} would repeat it more "
                f"than {_MAX_EPOCHS:,} times",
                "Lower its weight or --max_tokens, or add text.",
            )
        quotas.append(Quota(tokens, *divmod(wanted, tokens)))
    return quotas
