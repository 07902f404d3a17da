PYTHON ?= python3
BIN := .venv/bin
# A second, small environment, with the tokenizers 0.2x that transformers holds its users to.
OLD := .venv-transformers

.PHONY: demo test lint sample-tokenizer

demo: .venv/installed
	$(BIN)/python -m pipeline.create_tfrecords --input_dir examples/corpus --encoder_path sample \
		--output_dir out --chunk_size 128 --overwrite

test: .venv/installed-dev $(OLD)/installed
	$(OLD)/bin/python -m pytest -q tests/tokenization tests/objectives/test_real_chat_templates.py
	$(BIN)/python -m pytest -q -n 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

sample-tokenizer: .venv/installed
	$(BIN)/python -m pipeline train-tokenizer --input_dir examples/corpus --output_dir tokenizers_cfg/sample \
		--vocab_size 2000 --sentinels 100 --special_tokens '<mask>' --overwrite

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c constraints.txt -e '.[dev]'
	touch $@ .venv/installed

# Its protobuf is newer than Beam allows, since transformers needs that to read a SentencePiece model.
$(OLD)/installed: constraints.txt
	$(PYTHON) -m venv $(OLD)
	grep -vE '^(tokenizers|protobuf)=' constraints.txt > $(OLD)/constraints.txt
	$(OLD)/bin/python -m pip install -q -c $(OLD)/constraints.txt transformers==5.27.1 tokenizers==0.23.3 \
		mistral-common==1.9.1 tiktoken==0.14.0 protobuf==7.37.1 \
		jinja2 msgspec orjson pytest sentencepiece xxhash
	$(OLD)/bin/python -m pip install -q --no-deps trl==1.20.0  # only for its chat templates
	touch $@
