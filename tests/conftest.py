"""A small generated scene, trained once. Tests that change a workspace get their own copy."""

import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from scipy.spatial.transform import Rotation

from sparsesplat import api, synthetic
from sparsesplat.commands import reading
from sparsesplat.formats.splats import load_splat
from sparsesplat.settings import Compute
from sparsesplat.workspace import Workspace

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("quick")

COMMAND = str(Path(sys.executable).with_name("sparsesplat"))
DATA = Path(os.environ.get("SPARSESPLAT_DATA", Path(__file__).parents[2] / "shared" / "data"))
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="needs other programs' files: set SPARSESPLAT_DATA")
QUICK = {"preset": "fast", "steps": 90}


def cli(*args, **options):
    return subprocess.run([COMMAND, *map(str, args)], capture_output=True, text=True, check=False, **options)


def opened(source):
    return reading.opened(source if source.is_file() else Workspace(source), Compute())


def read_splat(path):
    return load_splat(path).table


def degrees_between(a, b):
    return np.degrees(Rotation.from_matrix(a @ b.T).magnitude())


@pytest.fixture(autouse=True)
def notes(caplog):
    caplog.set_level(logging.INFO, "sparsesplat")
    return caplog


def write_shoot(folder, views):
    synthetic.write_dataset(folder, views)
    (folder / "test.txt").write_text("001\n003\n")
    return folder


def train_on(folder, shoot):
    api.run(shoot, workspace=folder, test_list=shoot / "test.txt", **QUICK)
    return folder


@pytest.fixture(scope="session")
def views():
    return synthetic.photograph_views(synthetic.orbit(5, 240, 180))


@pytest.fixture(scope="session")
def shoot(tmp_path_factory, views):
    return write_shoot(tmp_path_factory.mktemp("shoot"), views)


@pytest.fixture(scope="session")
def trained(tmp_path_factory, shoot):
    return train_on(tmp_path_factory.mktemp("trained"), shoot)


@pytest.fixture
def dataset(tmp_path, shoot):
    return Path(shutil.copytree(shoot, tmp_path / "dataset"))


@pytest.fixture
def workspace(tmp_path, trained):
    return Path(shutil.copytree(trained, tmp_path / "workspace"))


# The same at half the size, which is quicker, for tests that do not need the detail.


@pytest.fixture(scope="session")
def small_views():
    return synthetic.photograph_views(synthetic.orbit(5, 120, 90))


@pytest.fixture(scope="session")
def small_shoot(tmp_path_factory, small_views):
    return write_shoot(tmp_path_factory.mktemp("small_shoot"), small_views)


@pytest.fixture(scope="session")
def small_trained(tmp_path_factory, small_shoot):
    return train_on(tmp_path_factory.mktemp("small_trained"), small_shoot)


@pytest.fixture
def small_workspace(tmp_path, small_trained):
    return Path(shutil.copytree(small_trained, tmp_path / "workspace"))
