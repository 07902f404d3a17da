"""The PyTorch example does what docs/training.md says. `make test-torch` runs this."""

import json
import math
import os
import runpy
import subprocess
import sys

import pytest
import torch
from transformers import modeling_flash_attention_utils as flash

import pipeline
from tests.support import ROOT, random_documents, write_jsonl

SCRIPT = str(ROOT / "examples/train_torch.py")
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}
MAKE_DATASETS = """
import json, sys, pipeline
for settings in json.loads(sys.argv[1]):
    pipeline.run(pipeline.Config(objective="sft", chunk_size=160, **settings))
"""
ONE_OF_TWO_PROCESSES = """
import runpy, sys, torch, torch.distributed as dist
script, folder, checkpoints, rank = sys.argv[1:]
dist.init_process_group("gloo", init_method=f"file://{checkpoints}/store", world_size=2, rank=int(rank))
train = runpy.run_path(script)["train"]
models = set()
torch.nn.modules.module.register_module_forward_pre_hook(lambda module, _: models.add(module))
results = {"unbroken": train([folder], f"{checkpoints}/unbroken", 12)}
results["weights"] = next(model for model in models if hasattr(model, "lm_head")).state_dict()
results["broken"] = train([folder], f"{checkpoints}/broken", 3)
dist.barrier()  # the checkpoint is written
results["broken"] += train([folder], f"{checkpoints}/broken", 12)
torch.save(results, f"{checkpoints}/results-{rank}.pt")
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(SCRIPT)


@pytest.fixture(scope="module")
def folders(tmp_path_factory, tokenizers):
    """Two datasets of packed conversations. The first has loss on the replies, and the second on every token."""
    root = tmp_path_factory.mktemp("chat")
    jobs = []
    for seed, (count, train_on) in enumerate([(50, {}), (14, {"train_on": "all"})]):
        texts = iter(random_documents(2 * count, seed, words=(2, 6)))
        chats = [
            {"messages": [{"role": role, "content": next(texts)} for role in ("user", "assistant")]}
            for _ in range(count)
        ]
        paths = {"input_dir": write_jsonl(root / f"{seed}.jsonl", chats), "output_dir": root / f"out{seed}"}
        jobs.append(paths | {"encoder_path": tokenizers["bpe"]} | train_on)
    python = os.environ.get("PIPELINE_PYTHON", sys.executable)
    subprocess.run([python, "-c", MAKE_DATASETS, json.dumps(jobs, default=str)], env=ENVIRONMENT, check=True)
    return [str(job["output_dir"]) for job in jobs]


def documents_of(batch):
    """Each document's row and columns in the batch, and its place in the one row that the model gets."""
    start = 0
    for row, segment_ids in enumerate(batch["segment_ids"]):
        assert segment_ids.max() > 1
        for segment in range(1, segment_ids.max() + 1):
            columns = segment_ids == segment
            yield row, columns, slice(start, start + int(columns.sum()))
            start += int(columns.sum())


@pytest.fixture(params=["sdpa", "eager"])
def model(request, example, folders):
    model = example["make_model"](folders[0]).eval()  # no dropout
    model.set_attn_implementation(request.param)
    with torch.no_grad():
        for parameter in model.parameters():  # larger than at the start, so that any leak is large too
            parameter.normal_(std=0.3)
    return model


@pytest.mark.parametrize("dataset", [0, 1])
def test_packed_documents_have_the_logits_and_loss_that_they_have_alone(example, folders, model, dataset):
    batch = next(iter(example["make_loader"]([folders[dataset]])))
    packed = model(**example["model_inputs"](batch))
    losses = []
    for row, columns, place in documents_of(batch):
        text = batch["text"][row, columns]
        alone = model(input_ids=text[None]).logits[0]
        torch.testing.assert_close(packed.logits[0, place], alone, atol=1e-4, rtol=1e-4)
        each = torch.nn.functional.cross_entropy(alone[:-1], text[1:], reduction="none")
        losses.append(each[batch["loss_mask"][row, columns][1:] == 1])
    torch.testing.assert_close(packed.loss, torch.cat(losses).mean())


@pytest.mark.parametrize("mistake", [None, "position_ids", "use_cache", "attention_mask"])
def test_no_gradient_crosses_documents_unless_one_makes_a_mistake_that_the_manual_names(
    example, folders, model, mistake
):
    batch = next(iter(example["make_loader"](folders[:1])))
    inputs = example["model_inputs"](batch)
    mistakes = {"position_ids": None, "use_cache": True, "attention_mask": torch.ones_like(inputs["input_ids"])}
    if mistake:
        inputs[mistake] = mistakes[mistake]
    embedded = model.get_input_embeddings()(inputs.pop("input_ids")).detach().requires_grad_()
    second = torch.zeros(embedded.shape[:2], dtype=torch.bool)
    second[0, list(documents_of(batch))[1][2]] = True
    model(inputs_embeds=embedded, **inputs).logits[second].square().sum().backward()
    has_influence = embedded.grad.abs().sum(-1) > 0
    assert has_influence[second].all()
    assert has_influence[~second].any() == bool(mistake)


def test_flash_attention_is_told_where_each_document_starts(example, folders):
    """Its kernel needs a GPU, so this asks the two functions by which transformers chooses what to pass it."""
    batch = next(iter(example["make_loader"](folders[:1])))
    positions = example["model_inputs"](batch)["position_ids"]
    assert len(batch["text"]) > 1 and flash._is_packed_sequence(positions, len(positions))
    (bounds, _), _ = flash.prepare_fa_kwargs_from_position_ids(positions)
    assert bounds.tolist() == [0, *(place.stop for _, _, place in documents_of(batch))]


def test_processes_share_out_each_epoch_of_the_mixture_in_a_new_order(example, folders):
    first, second = ([record["text"].tolist() for record in pipeline.open_dataset(folder)] for folder in folders)
    mixture = first * 2 + second * 4

    def epoch(number):
        records = []
        for rank in range(2):
            loader = example["make_loader"](folders, [2, 4], 2, rank)
            loader.sampler.set_epoch(number)
            records += [row for batch in loader for row in batch["text"].tolist()]
        return records

    assert sorted(epoch(0)) == sorted(epoch(1)) == sorted(mixture)
    assert epoch(0) != epoch(1)


@pytest.mark.parametrize("num_workers", [0, 2])
def test_a_resumed_run_has_the_batches_and_losses_of_an_unbroken_one(
    example, folders, tmp_path, monkeypatch, num_workers
):
    batches = []

    def model_inputs(batch):
        batches.append(batch["text"].tolist())
        return example["model_inputs"](batch)

    def train(name, steps):
        return example["train"](folders, tmp_path / name, steps, [1, 2], num_workers)

    monkeypatch.setitem(example["train"].__globals__, "model_inputs", model_inputs)
    epoch = len(example["make_loader"](folders, [1, 2]))
    unbroken = train("unbroken", 3 * epoch)
    assert batches[:epoch] != batches[epoch : 2 * epoch]
    stops = [3, 5, epoch, epoch + 2, 2 * epoch, 3 * epoch]  # within an epoch, and at its very end
    resumed = [loss for stop in stops for loss in train("broken", stop)]
    assert batches[3 * epoch :] == batches[: 3 * epoch]
    assert resumed == unbroken
    assert unbroken[-1] < math.log(example["make_model"](folders[0]).config.vocab_size) - 2


def test_two_processes_train_one_model_on_their_own_records_and_resume(folders, tmp_path):
    command = [sys.executable, "-c", ONE_OF_TWO_PROCESSES, SCRIPT, folders[0], tmp_path]
    environment = ENVIRONMENT | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    processes = [subprocess.Popen([*command, rank], env=environment) for rank in "01"]
    try:
        assert [process.wait(timeout=600) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    first, second = (torch.load(tmp_path / f"results-{rank}.pt") for rank in "01")
    assert first["unbroken"] != second["unbroken"]
    torch.testing.assert_close(first["weights"], second["weights"])
    assert (first["broken"], second["broken"]) == (first["unbroken"], second["unbroken"])


def test_it_runs_as_a_script(folders, tmp_path, monkeypatch, capsys):
    flags = ["--repeats", "1", "2", "--steps", "2", "--checkpoints", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["train", *folders, *flags])
    runpy.run_path(SCRIPT, run_name="__main__")
    assert "step 2: loss" in capsys.readouterr().out
