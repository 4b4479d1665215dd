"""What a checkpoint holds, and what happens when it does not fit."""

from pathlib import Path

import numpy as np
import pytest
import torch
from test_deform import write_clip

from sparsesplat import api
from sparsesplat.progress import listening
from sparsesplat.training.checkpoint import Checkpointed, CheckpointMismatchError, read_checkpoint, write_checkpoint
from sparsesplat.version import VERSION


class Part(Checkpointed):
    not_checkpointed = ("label",)

    def __init__(self, number):
        self.label = f"part {number}"
        self.weights = torch.full((number,), float(number), requires_grad=True)


class Whole(Part):
    not_checkpointed = ("notes",)

    def __init__(self, number):
        super().__init__(number)
        self.notes = [number]
        self.flag = number > 1
        self.count = number
        self.rate = number / 3
        self.small_float = np.float32(number / 3)
        self.array = np.arange(number)
        self.parts = {"first": Part(number)}
        self.rng = np.random.default_rng(number)


def stop_at(step):
    def interrupt(task, done, total):
        if (task, done) == ("Training", step):
            raise KeyboardInterrupt

    return listening(interrupt)


def test_every_kind_of_value_comes_back_with_its_type(tmp_path):
    saved = Whole(5)
    write_checkpoint(tmp_path / "checkpoint.npz", saved.state())
    restored = Whole(1)
    rng = restored.rng
    restored.restore(read_checkpoint(tmp_path / "checkpoint.npz"))

    for name in ("flag", "count", "rate", "small_float", "array"):
        assert np.array_equal(getattr(restored, name), getattr(saved, name))
        assert type(getattr(restored, name)) is type(getattr(saved, name))
    for weights in (restored.weights, restored.parts["first"].weights):
        assert weights.tolist() == [5] * 5 and weights.requires_grad
    assert restored.rng is rng and rng.random() == saved.rng.random()
    assert restored.label == "part 1" and restored.notes == [1]


@pytest.mark.parametrize("value", [[torch.zeros(1)], None, "text", {"inner": (1, 2)}])
def test_a_value_that_cannot_be_saved_is_an_error(value):
    whole = Whole(1)
    whole.parts["first"].extra = value
    for method in (whole.check_saveable, whole.state):
        with pytest.raises(TypeError, match=r"parts\.first\.extra.*not_checkpointed"):
            method()


@pytest.mark.parametrize(
    "changes",
    [
        {"rng": None},
        {"unknown": np.zeros(1)},
        {"rng": np.array("{}")},
        {"rate": np.zeros(2)},
        {"rate": np.array("text")},
        {"array": np.zeros(2)},
        {"parts.first.weights": np.zeros(2, np.int64)},
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(changes):
    state = {name: value for name, value in (Whole(5).state() | changes).items() if value is not None}
    whole = Whole(1)
    with pytest.raises(CheckpointMismatchError):
        whole.restore(state)
    np.testing.assert_equal(whole.state(), Whole(1).state())


@pytest.mark.parametrize("change", ["version alone", "no version", "other names"])
def test_training_starts_afresh_from_a_checkpoint_that_does_not_fit(small_workspace, notes, change):
    options = {"workspace": small_workspace, "preset": "fast", "steps": 12}
    with stop_at(5), pytest.raises(KeyboardInterrupt):
        api.train(**options)
    (path,) = small_workspace.rglob("checkpoint.npz")
    arrays = dict(np.load(path))
    if change == "version alone":  # with no format, as version 0.2.0 wrote it
        arrays["version"] = VERSION
    elif change == "no version":
        del arrays["version"]
    else:
        arrays["rng"] = arrays.pop("_rng")
    np.savez(path, **arrays)

    afresh = Path(api.train(**options)["model"]).read_bytes()
    assert "starts afresh" in notes.text and "Carrying on" not in notes.text
    assert afresh == Path(api.train(**options, force=True)["model"]).read_bytes()


@pytest.mark.parametrize(
    ("is_clip", "options", "stop"),
    [
        (False, {"preset": "fast", "method": "none", "model": "gvkf", "steps": 33}, 10),  # within a cycle, as it grows
        (False, {"preset": "eap-gs", "steps": 100}, 60),  # between two rounds of density control
        (True, {"preset": "surgical-gaussian", "steps": 4}, 2),
    ],
)
def test_a_break_changes_nothing(small_shoot, tmp_path, notes, is_clip, options, stop):
    api.sfm(write_clip(tmp_path / "clip", 5) if is_clip else small_shoot, workspace=tmp_path / "w")
    options = options | {"workspace": tmp_path / "w"}
    if "method" in options:
        api.densify(workspace=tmp_path / "w", method=options.pop("method"))
    with stop_at(stop), pytest.raises(KeyboardInterrupt):
        api.train(**options)
    resumed = dict(np.load(api.train(**options)["model"]))
    assert f"Carrying on from step {stop}" in notes.text
    np.testing.assert_equal(resumed, dict(np.load(api.train(**options, force=True)["model"])))
