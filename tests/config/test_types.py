"""What a type checker makes of `Config` and `Input` in a user's program."""

import re
import subprocess
import sys
from dataclasses import fields

from pipeline.config import DECLARATIONS, Config, Input
from pipeline.objectives import OBJECTIVES
from tests.support import ROOT

PROGRAM = """
from pathlib import Path
from typing import assert_type

from pipeline import Config, Input

def is_long(text: str) -> bool:
    return len(text) > 9

Config(input_dir="corpus", output_dir=Path("out"), encoder_path=Path("tokenizer"), max_tokens="10B", filter=is_long)
Config(input_dir=Path("corpus"), filter=["gopher_quality", is_long, {"name": "language"}], repeat=2, separator=0)
config = Config(input_dir=[Input(Path("a"), repeat=2), Input(documents=["b"], label_field="y"), "c", Path("d")])
assert_type(config.noise_density, float)
assert_type(config.max_tokens, int | None)
assert_type(config.output_dir, str)
Config(chunk_sise=8)  # wrong
Config(noise_density=[0.1])  # wrong
Config(output_dir=3)  # wrong
Input("a", chunk_size=8)  # wrong
"""


def test_mypy_refuses_the_mistakes_and_nothing_else(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    # With the checkout's own cache, which `make lint` has filled.
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=240).stdout
    wrong = [number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")]
    assert list(map(int, re.findall(r"program.py:(\d+): error", report))) == wrong, report


def test_the_settings_of_inputs_and_objectives_are_declared():
    assert {field.name for field in fields(Input)} - DECLARATIONS.keys() == {"path", "weight", "documents"}
    assert {name for objective in OBJECTIVES.values() for name in objective.setting_names} <= DECLARATIONS.keys()
    assert {field.name for field in fields(Config)} - DECLARATIONS.keys() == {"beam_options"}
