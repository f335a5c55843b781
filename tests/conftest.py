import os
import shutil
import subprocess
import sys
import tempfile
from typing import NamedTuple

import pytest

# Tests never touch the user's cache or data. `make test` sets a temporary cache, shared with the notebooks.
_temporary_cache = tempfile.TemporaryDirectory(prefix="osia-tests-")
os.environ.setdefault("OSIA_CACHE", _temporary_cache.name)
os.environ.pop("OSIA_DATA", None)
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    def assert_error(self, *phrases):
        "Assert exit status 1, no traceback, and a last line that contains each of `phrases`."
        line = self.err.splitlines()[-1]
        assert self.status == 1 and "Traceback" not in self.err and line.startswith("osia: error: "), self.err
        assert all(phrase in line for phrase in phrases), line


@pytest.fixture
def run_osia(capsys):
    "Runs a command in this process."
    from osia.cli import main

    def run_command(*arguments):
        capsys.readouterr()
        return CommandResult(main([str(argument) for argument in arguments]), *capsys.readouterr())

    return run_command


@pytest.fixture
def start_osia():
    "Starts a command in a subprocess, which is killed when the test ends."
    processes = []

    def start_process(*arguments, **options):
        command = [os.path.join(os.path.dirname(sys.executable), "osia"), *map(str, arguments)]
        processes.append(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)
        )
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def manifest():
    from osia.zoo.data import builtin_dataset

    return builtin_dataset(smoke=True)


@pytest.fixture(scope="session")
def known_classes():
    return ["transposed", "nearest", "denoiser"]


@pytest.fixture(scope="session")
def model_directory(manifest, known_classes, tmp_path_factory):
    "A BOSC model that passed its check. Copy it before changing it."
    from osia import Attributor
    from osia.presets import get_preset

    directory = tmp_path_factory.mktemp("trained") / "model"
    model = Attributor("bosc", get_preset("smoke", steps=200)).fit(manifest, known_classes, out=directory)
    assert model.check_.fault is None
    return directory


@pytest.fixture
def isolated_cache(manifest, tmp_path, monkeypatch):
    "A cache directory with the built-in images and no stored run."
    shutil.copytree(manifest.parents[1], tmp_path / "cache" / manifest.parents[1].name)
    monkeypatch.setenv("OSIA_CACHE", str(tmp_path / "cache"))
