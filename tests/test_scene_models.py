"""Which scene model a command gets, and what it takes to add one."""

import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from test_deform import write_clip

from sparsesplat.errors import SparsesplatError
from sparsesplat.geometry.camera import LocalFrame
from sparsesplat.model import Model
from sparsesplat.presets import PRESETS
from sparsesplat.scene_models import choose_model
from sparsesplat.scene_models.deformable.curves import CurvedTissue
from sparsesplat.scene_models.deformable.network import NetworkTissue
from sparsesplat.scene_models.gvkf.paper import PaperVoxels
from sparsesplat.scene_models.gvkf.voxels import Voxels
from sparsesplat.scene_models.splat.eap_gs import PaperSplats
from sparsesplat.scene_models.splat.splats import Splats
from sparsesplat.training.plan import Plan

# The command line as it would be with "toy_model" in the registry, and tests/toy_model.py among the scene models.
WITH_TOY_MODEL = f"""
from typing import Literal
from sparsesplat import model_kinds
model_kinds.ModelKind = Literal[model_kinds.ModelKind, "toy_model"]
from sparsesplat import scene_models
scene_models.__path__.append({str(Path(__file__).parent)!r})
from sparsesplat_cli.main import main
main()
"""


def python(code, *arguments):
    """What a new interpreter prints."""
    result = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_one_module_and_one_registry_entry_add_a_model(tmp_path):
    frames = 5
    clip = write_clip(tmp_path / "clip", frames)
    workspace = tmp_path / "workspace"
    options = "--model", "toy_model", "--steps", 3 * frames
    result = json.loads(python(WITH_TOY_MODEL, "run", clip, "-w", workspace, "--json", *options))
    path = Path(result["train"]["model"])
    assert np.load(path)["kind"] == "drifting"
    first_epoch, *_, last_epoch = np.load(path.with_name("losses.npy")).reshape(-1, frames)
    assert last_epoch.mean() < first_epoch.mean()

    python(WITH_TOY_MODEL, "export", "-w", workspace, "--time", 1, "-o", tmp_path / "end.splat")
    record = np.dtype([("xyz", "<f4", 3), ("rest", "V20")])
    exported_x = np.fromfile(tmp_path / "end.splat", record)["xyz"][:, 0]
    with np.load(path) as stored:
        expected_x = stored["origin"][0] + stored["scale"] * (stored["at_rest"][0] + 1)
    assert np.sort(exported_x) == pytest.approx(np.sort(expected_x), abs=1e-4)

    with pytest.raises(SparsesplatError, match="upgrade"):  # here the registry lacks it
        Model.load(path, torch.device("cpu"))


def test_opening_a_plain_splat_imports_no_training_and_no_other_model(tmp_path):
    table = np.zeros((14, 1), np.float32)
    Model({"kind": "splat", "table": table}, LocalFrame(np.zeros(3), 1.0), (0, 0, 0)).save(tmp_path / "model.npz")
    code = """
import sys, torch
from sparsesplat.model import Model
Model.load(sys.argv[1], torch.device("cpu")).table()
print(*sys.modules)
"""
    modules = python(code, tmp_path / "model.npz").split()
    prefixes = "sparsesplat.scene_models.", "sparsesplat.training"
    assert [name for name in modules if name.startswith(prefixes)] == ["sparsesplat.scene_models.splat"]


def test_the_registry_and_the_definitions_import_nothing_heavy():
    code = """
import sys
from sparsesplat.scene_models import stored_kind
assert stored_kind("unknown") is None
print(*sys.modules)
"""
    assert not {"numpy", "torch"} & set(python(code).split())


@pytest.mark.parametrize(
    ("preset", "asked", "for_photos", "for_a_clip"),
    [
        ("default", None, Splats, CurvedTissue),
        ("default", "splat", Splats, Splats),
        ("default", "gvkf", Voxels, Voxels),
        ("default", "deformable", None, CurvedTissue),
        ("best", None, Splats, CurvedTissue),
        ("eap-gs", None, PaperSplats, Splats),
        ("eap-gs", "splat", PaperSplats, Splats),
        ("eap-gs", "gvkf", Voxels, Voxels),
        ("eap-gs", "deformable", None, CurvedTissue),
        ("gvkf", None, PaperVoxels, PaperVoxels),
        ("gvkf", "splat", Splats, Splats),
        ("gvkf", "deformable", None, CurvedTissue),
        ("surgical-gaussian", None, None, NetworkTissue),
        ("surgical-gaussian", "splat", Splats, Splats),
        ("surgical-gaussian", "gvkf", Voxels, Voxels),
    ],
)
def test_a_preset_follows_its_paper_only_with_its_own_model(monkeypatch, preset, asked, for_photos, for_a_clip):
    for variant_class in (Splats, PaperSplats, Voxels, PaperVoxels, CurvedTissue, NetworkTissue):
        monkeypatch.setattr(variant_class, "__init__", lambda *_: None)

    def variant(is_clip):
        cloud = mock.Mock()
        plan = Plan([], PRESETS[preset], 0, torch.device("cpu"), None, tissue_paths=np.zeros(1 if is_clip else 0))
        return type(choose_model(asked, plan.preset, is_clip).create(cloud, plan))

    assert variant(is_clip=True) is for_a_clip
    if for_photos:
        assert variant(is_clip=False) is for_photos
    else:
        with pytest.raises(SparsesplatError, match="deformable model needs a clip"):
            variant(is_clip=False)
