PYTHON ?= python3
BIN := .venv/bin
# $(call install,ENVIRONMENT) installs packages there: with uv where it is present, which is several times quicker.
install = $(if $(shell command -v uv),uv pip install -q --compile-bytecode --python $(1)/bin/python,$(1)/bin/python -m pip install -q)
# A second, small environment, with the tokenizers 0.2x that transformers holds its users to.
OLD := .venv-transformers
# A third, with the lowest Beam and Hub client that pyproject.toml allows, and whatever pip finds to go with them.
LOWEST := .venv-lowest-beam
LOWEST_BEAM := $(shell sed -n 's/.*"apache-beam>=\([0-9.]*\),.*/\1/p' pyproject.toml)
LOWEST_HUB := $(shell sed -n 's/.*"huggingface-hub>=\([0-9.]*\),.*/\1/p' pyproject.toml)
# A fourth, like a training machine: PyTorch and what open_dataset needs, with no Beam or TensorFlow.
TORCH := .venv-torch
TORCH_VERSION := 2.14.1
# A fifth, which has transformers first, and then gets the README's install line for that case.
BESIDE := .venv-beside-transformers

SLOW_UNIT_TESTS := labelled labelled_like_transformers memory_limits columnar_memory hub cleaning user_function runs \
	toml_values types preference
QUICK_TESTS := $(addprefix tests/,common config planning objectives steps readers) \
	$(foreach name,$(SLOW_UNIT_TESTS),--ignore-glob='*/test_$(name).py')

.PHONY: demo quick test test-main test-with-transformers test-lowest-beam test-torch test-install lint generated sample-tokenizer

demo: .venv/installed
	$(BIN)/python -m pipeline.create_tfrecords --input_dir examples/corpus --encoder_path sample \
		--output_dir out --chunk_size 128 --overwrite

# The unit tests, which start few processes and need no network.
quick: lint
	$(BIN)/python -m pytest -q -n 2 $(QUICK_TESTS)

# Side by side, and with a third worker, since many tests wait for a process or a server.
test: .venv/installed-dev $(OLD)/installed
	$(MAKE) -j 2 --no-print-directory test-main test-with-transformers

test-main:
	$(BIN)/python -m pytest -q -n 3 --dist worksteal

test-with-transformers:
	$(OLD)/bin/python -m pytest -q tests/tokenization tests/objectives/test_real_chat_templates.py

test-lowest-beam: $(LOWEST)/installed
	$(LOWEST)/bin/python -m pytest -q tests/golden tests/transforms/test_transforms.py -k 'not object_store and not bucket'
	$(LOWEST)/bin/python -m pytest -q tests/runtime/test_dataflow.py tests/readers/test_hub.py -k 'enough_to_submit or waits'

# These tests make their datasets with the main environment's Python.
test-torch: .venv/installed $(TORCH)/installed
	PIPELINE_PYTHON=$(CURDIR)/$(BIN)/python $(TORCH)/bin/python -m pytest -q -m '' tests/with_torch

test-install:
	$(PYTHON) -m venv --clear $(BESIDE)
	. $(BESIDE)/bin/activate && export PIP_QUIET=1 PIP_NO_COMPILE=0 && \
		pip install transformers==5.27.1 datasets==5.2.0 && \
		eval "$$(grep '^pip install .* transformers$$' README.md)" && pip check && \
		tfrecord-pipeline create --input examples/corpus --encoder_path sample --trainer transformers \
			--output_dir $(BESIDE)/out > $(BESIDE)/summary && \
		sed '1,/^To load it/d' $(BESIDE)/summary | HF_HUB_OFFLINE=1 HF_DATASETS_CACHE=$(BESIDE)/cache python -

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

generated: .venv/installed-dev
	$(BIN)/python -m tests.test_docs
	$(BIN)/python docker/metadata.py > docker/metadata.json

sample-tokenizer: .venv/installed
	$(BIN)/python -m pipeline train-tokenizer --input_dir examples/corpus --output_dir tokenizers_cfg/sample \
		--vocab_size 2000 --sentinels 100 --special_tokens '<mask>' --overwrite

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Beam, TensorFlow and the rest into .venv, which happens once."
	$(call install,.venv) -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(call install,.venv) -c constraints.txt -e '.[dev]'
	$(BIN)/python -m compileall -q pipeline  # the tests start hundreds of processes
	touch $@ .venv/installed

$(LOWEST)/installed: pyproject.toml
	$(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python -m pip install -q --no-compile apache-beam==$(LOWEST_BEAM) huggingface-hub==$(LOWEST_HUB) \
		gcp-storage-emulator pytest -e '.[gcp]'
	touch $@

# Its protobuf is newer than Beam allows, since transformers needs that to read a SentencePiece model.
$(OLD)/installed: constraints.txt
	$(PYTHON) -m venv $(OLD)
	grep -vE '^(tokenizers|protobuf)=' constraints.txt > $(OLD)/constraints.txt
	$(OLD)/bin/python -m pip install -q -c $(OLD)/constraints.txt transformers==5.27.1 tokenizers==0.23.3 \
		mistral-common==1.9.1 tiktoken==0.14.0 protobuf==7.37.1 \
		gigatoken google-crc32c jinja2 msgspec orjson psutil pytest sentencepiece xxhash
	$(OLD)/bin/python -m pip install -q --no-deps trl==1.20.0  # only for its chat templates
	touch $@

# On Linux, pip's PyTorch brings gigabytes of CUDA libraries, so conda-forge's CPU build is taken where it can be.
$(TORCH)/bin/python:
	if command -v micromamba >/dev/null; then \
		micromamba create -y -p $(CURDIR)/$(TORCH) -c conda-forge python=3.13 pip pytorch-cpu=$(TORCH_VERSION); \
	else $(PYTHON) -m venv $(TORCH); fi

$(TORCH)/installed: constraints.txt | $(TORCH)/bin/python
	grep -v '^tokenizers=' constraints.txt > $(TORCH)/constraints.txt
	$(TORCH)/bin/python -m pip install -q --no-compile -c $(TORCH)/constraints.txt torch==$(TORCH_VERSION) \
		torchdata==0.11.0 transformers==5.27.1 tokenizers==0.23.3 megatron-core==0.16.1 pytest sentencepiece \
		trl==1.20.0 datasets==5.2.0 accelerate==1.16.0 google-crc32c msgspec numpy protobuf xxhash
	touch $@
