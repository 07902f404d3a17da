"""Documents to tokens, and tokens to features: one file per objective, and the packers."""

from pipeline.config import Config
from pipeline.objectives.base import Objective
from pipeline.objectives.lm import LanguageModel
from pipeline.objectives.mlm import MaskedLanguageModel
from pipeline.objectives.seq2seq import SequenceToSequence
from pipeline.objectives.sft import SupervisedFineTuning
from pipeline.objectives.span_corruption import SpanCorruption
from pipeline.tokenizer import Tokenizer, TokenizerInfo

OBJECTIVES: dict[str, type[Objective]] = {
    "lm": LanguageModel,
    "sft": SupervisedFineTuning,
    "seq2seq": SequenceToSequence,
    "span_corruption": SpanCorruption,
    "mlm": MaskedLanguageModel,
}


def objective_for(config: Config, tokenizer: TokenizerInfo, encoder: Tokenizer) -> Objective:
    return OBJECTIVES[config.objective](config, tokenizer, encoder)
