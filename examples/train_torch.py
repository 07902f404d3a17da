"""Trains a tiny transformers model on packed chat records, with PyTorch's DataLoader. See docs/training.md.

It needs torch, torchdata, transformers and what open_dataset needs. docs/chat.md shows how to make the dataset.

python examples/train_torch.py out-chat
torchrun --nproc_per_node 2 examples/train_torch.py out-chat
"""

import argparse
import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import ConcatDataset, DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import LlamaConfig, LlamaForCausalLM

import pipeline

BATCH_SIZE = 2  # in each process
SEED = 0
SAVE_EVERY = 20
NO_LOSS = -100  # the label that transformers ignores


def make_loader(folders, repeats=None, world_size=1, rank=0, num_workers=0):
    """This process's batches of one epoch, in which each dataset comes as often as `repeats` says."""
    datasets = []
    for folder, times in zip(folders, repeats or [1] * len(folders), strict=True):
        datasets += [pipeline.open_dataset(folder)] * times
    mixture = ConcatDataset(datasets)
    sampler = DistributedSampler(mixture, world_size, rank, shuffle=True, seed=SEED)
    return StatefulDataLoader(mixture, BATCH_SIZE, sampler=sampler, num_workers=num_workers)


def model_inputs(batch):
    """The model's arguments for a batch of packed records."""
    # All records go into one row, without their padding: FlashAttention finds the documents only in a batch of one.
    row = {name: values[batch["segment_ids"] > 0][None] for name, values in batch.items()}
    # The model shifts the labels itself. A document's first token would be predicted from the document before it.
    has_loss = (row["loss_mask"] == 1) & (row["positions"] > 0)
    return {
        "input_ids": row["text"],
        "labels": torch.where(has_loss, row["text"], NO_LOSS),
        # Attention stops where the positions start again, but only with no attention_mask and no cache.
        "position_ids": row["positions"],
        "use_cache": False,
    }


def make_model(folder):
    manifest = json.loads(next(Path(folder).glob("*.manifest.json")).read_text())
    torch.manual_seed(SEED)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    return LlamaForCausalLM(LlamaConfig(vocab_size=manifest["tokenizer"]["vocab_size"], **sizes))


def save(path, state):
    """Saves under another name first, so that a crash leaves the last checkpoint."""
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(state, path.with_suffix(".new"))
    path.with_suffix(".new").replace(path)


def train(folders, checkpoints, steps, repeats=None, num_workers=0):
    """Trains up to step `steps`, from the last checkpoint if there is one. Returns the loss of each step it took."""
    world_size, rank = (dist.get_world_size(), dist.get_rank()) if dist.is_initialized() else (1, 0)
    loader = make_loader(folders, repeats, world_size, rank, num_workers)
    model = make_model(folders[0])
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)

    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    path = Path(checkpoints, "state.pt")  # one for all processes, since their loaders are at the same position
    step = epoch = 0
    if path.exists():
        state = torch.load(path)
        step, epoch = state["step"], state["epoch"]
        for name, part in parts.items():
            part.load_state_dict(state[name])
        print(f"Resuming after step {step}.")

    forward = DistributedDataParallel(model) if world_size > 1 else model
    losses = []
    while step < steps:
        loader.sampler.set_epoch(epoch)
        for batch in loader:
            loss = forward(**model_inputs(batch)).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
            step += 1
            if rank == 0 and (step % SAVE_EVERY == 0 or step == steps):
                state = {name: part.state_dict() for name, part in parts.items()}
                save(path, state | {"step": step, "epoch": epoch})
                print(f"step {step}: loss {losses[-1]:.3f}")
            if step == steps:
                break
        epoch += 1
    return losses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", help="sft datasets with the same tokenizer and --chunk_size")
    parser.add_argument("--repeats", nargs="+", type=int, help="how often each dataset comes in an epoch")
    parser.add_argument("--checkpoints", default="out-checkpoints/torch", help="a folder to save in and resume from")
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--num_workers", type=int, default=0, help="processes that read records")
    flags = parser.parse_args()
    if "RANK" in os.environ:  # torchrun sets it
        dist.init_process_group("gloo")
    train(**vars(flags))
    if dist.is_initialized():
        dist.destroy_process_group()
