"""What became of --weights: each input's epochs, and the warnings about the mixture."""

from collections.abc import Iterator

from pipeline.config.rules import has_weights
from pipeline.counters import Counters
from pipeline.errors import plural, printable
from pipeline.manifest import DatasetWarning
from pipeline.runtime.job import Job

_MAX_EPOCHS = 4
_SHARE_TOLERANCE = 0.005
_LEAST_BUDGET_SHARE = 0.99
_CUT_DOCUMENTS = "Cut long ones with --document_delimiter, or make a larger mixture."


def epochs(counters: Counters, number: int) -> float:
    """How many times over the dataset holds a weighted input's training tokens."""
    return counters["train_tokens_by_input"][str(number)] / counters["available_tokens_by_input"][str(number)]


def mixture_warnings(job: Job, counters: Counters, record_tokens: int) -> Iterator[DatasetWarning]:
    """The warnings about a weighted mixture. It may end `record_tokens` short of its budget without one."""
    tokens = counters["train_tokens_by_input"]
    total = tokens.total()
    budget = job.config.max_tokens
    if has_weights(job.config) and budget and total + record_tokens < _LEAST_BUDGET_SHARE * budget:
        yield DatasetWarning(
            f"--max_tokens {budget:,} was not reached: the training split has {plural(total, 'token')}, as no other "
            f"document fits whole. {_CUT_DOCUMENTS}"
        )
    for number, source in enumerate(job.sources):
        if not source.weight:
            continue
        path = printable(source.settings.path)
        if round(epochs(counters, number), 2) > _MAX_EPOCHS:
            yield DatasetWarning(
                f"{path} is repeated for {epochs(counters, number):,.2f} epochs, and a model gains less and less from "
                f"more than {_MAX_EPOCHS}. Lower its weight or --max_tokens, or add text."
            )
        share = tokens[str(number)] / total
        if abs(share - source.weight) > _SHARE_TOLERANCE:
            yield DatasetWarning(
                f"{path} has {share:.1%} of the training tokens, not {source.weight:.1%}: documents are drawn whole, "
                f"and the mixture has too few for that. {_CUT_DOCUMENTS}"
            )
