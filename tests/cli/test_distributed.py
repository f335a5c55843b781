"""Two CPU processes on loopback, under torchrun."""

import json
import os
import socket
import subprocess
import sys

import pandas as pd
import pytest

# Trains as the command line does, and has each process record the hashes of its samples and of its final model.
TRAINING_SCRIPT = """
import hashlib, json, sys
from osia import Attributor
from osia.distributed import joined
from osia.training.loop import StepScheduleCallback

sample_hashes = []
before_batch = StepScheduleCallback.before_batch
def record_batch(self):
    sample_hashes.extend(hashlib.sha256(x.numpy().tobytes()).hexdigest() for x in self.xb[0])
    before_batch(self)
StepScheduleCallback.before_batch = record_batch

with joined() as process_group:
    model = Attributor("bosc", "smoke", epochs=4, micro_batch=8).fit(sys.argv[1], "nearest,dcgan", out="model")
with open(f"rank-{process_group.rank}.json", "w") as file:
    json.dump({"sample_hashes": sample_hashes, "hash": model.hash_}, file)
"""


def run_torchrun(*arguments, cwd):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    launcher = "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"
    environment = os.environ | {"OSIA_DEVICE": "cpu", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    command = [sys.executable, *launcher, *map(str, arguments)]
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    return result


def test_ranks_see_different_samples_and_end_with_equal_weights(manifest, tmp_path):
    (tmp_path / "train.py").write_text(TRAINING_SCRIPT)
    run_torchrun("train.py", manifest, cwd=tmp_path)
    first, second = (json.loads((tmp_path / f"rank-{rank}.json").read_text()) for rank in (0, 1))
    assert first["hash"] == second["hash"]
    assert len(first["sample_hashes"]) == len(second["sample_hashes"]) == 8 * 16
    assert not set(first["sample_hashes"][:64]) & set(second["sample_hashes"][:64])
    assert [path.name for path in tmp_path.glob("model*")] == ["model"]


def test_the_commands_train_one_model_and_give_each_image_one_row(run_osia, manifest, tmp_path):
    options = "--known", "nearest,transposed", "--method", "bosc", "--preset", "smoke"
    trained = run_torchrun("-m", "osia", "train", manifest, *options, "--out", "model", cwd=tmp_path)
    assert trained.stdout.count("Classes:") == 1 and "Warning" not in trained.stdout

    run_osia("attribute", tmp_path / "model", manifest, "--out", tmp_path / "single_process.csv")
    lines = (tmp_path / "single_process.csv").read_text().splitlines(keepends=True)
    (tmp_path / "distributed.csv.partial").write_text("".join(lines[:8]))  # as a killed run leaves it
    distributed = run_torchrun("-m", "osia", "attribute", "model", manifest, "--out", "distributed.csv", cwd=tmp_path)
    assert distributed.stderr.count("Resuming after 7") == 1

    single_process, two_processes = (
        pd.read_csv(tmp_path / "single_process.csv"),
        pd.read_csv(tmp_path / "distributed.csv"),
    )
    assert len(two_processes) == 560 and two_processes["path"].equals(single_process["path"])
    assert list(two_processes["score"]) == pytest.approx(list(single_process["score"]), abs=0.1)


def test_any_process_reports_its_own_error(run_osia, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "test")
    monkeypatch.setenv("RANK", "1")
    run_osia("audit", tmp_path / "nowhere").assert_error("nowhere")
