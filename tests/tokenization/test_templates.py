import numpy as np
import pytest

from pipeline import Config
from pipeline.tokenization.prepare import prepare_tokenizer
from pipeline.tokenization.tokenizer import TokenizerNeeds


@pytest.mark.parametrize(
    ("hub_id", "file", "ids", "segment_ids"),
    [
        ("google-bert/bert-base-uncased", "", [101, 7, 102, 8, 102], [0, 0, 0, 1, 1]),
        ("FacebookAI/roberta-base", "", [0, 7, 2, 2, 8, 2], [0] * 6),
        ("openai-community/gpt2", "", [7, 8], [0, 1]),
        ("google-t5/t5-small", "tokenizer.json", [7, 1, 8, 1], [0] * 4),
    ],
)
def test_a_pair_has_the_same_template_on_either_version_of_the_library(hub, hub_id, file, ids, segment_ids):
    config = Config(encoder_path=f"{hub(hub_id)}/{file}")
    template = prepare_tokenizer(config, TokenizerNeeds(template=True)).info.template
    assert template.applied_to([np.array([7]), np.array([8])]).tolist() == ids
    assert template.segment_ids([1, 1]).tolist() == segment_ids
