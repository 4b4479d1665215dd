"""What is left, and what is said, when training cannot go on."""

import cv2
import numpy as np
import pytest
import torch

from sparsesplat import api
from sparsesplat.errors import SparsesplatError
from sparsesplat.training.trainer import Trainer
from sparsesplat.workspace import CHECKPOINT, LIVE


def interrupt():
    raise KeyboardInterrupt


def fill_memory_in_torch():
    torch.empty(2**60, dtype=torch.uint8)


def fill_memory_in_opencv():
    cv2.resize(np.zeros((2, 2), np.uint8), (2**30, 2**30))


def fill_gpu_memory():
    raise torch.cuda.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB.")


def misuse_torch():
    torch.ones(2) + torch.ones(3)


@pytest.mark.parametrize(
    ("fault", "raised", "words"),
    [
        (interrupt, KeyboardInterrupt, None),
        (fill_memory_in_torch, MemoryError, None),
        (fill_memory_in_opencv, MemoryError, None),
        (fill_gpu_memory, SparsesplatError, "GPU ran out of memory.*--device cpu"),
        (misuse_torch, RuntimeError, "size of tensor"),
    ],
)
def test_a_fault_keeps_the_checkpoint_and_removes_the_snapshot(workspace, monkeypatch, fault, raised, words):
    real_step = Trainer.step

    def step(*arguments):
        if any(workspace.rglob(LIVE)):
            fault()
        real_step(*arguments)

    monkeypatch.setattr(Trainer, "step", step)
    monkeypatch.setattr("sparsesplat.commands.train.CHECKPOINT_SECONDS", 0.02)
    with pytest.raises(raised, match=words):
        api.train(workspace=workspace, preset="fast", steps=2000, device="cpu")
    assert any(workspace.rglob(CHECKPOINT))
    assert not any(workspace.rglob(LIVE))
