"""Signals, full disks and unwritable outputs cause no data loss."""

import re
import resource
import shutil
import signal
import time

import pandas as pd
import pytest

from osia.utils.outputs import stage_resumable_output


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()
        time.sleep(0.01)


def limit_file_size(size):
    "Return a function that makes every write past `size` bytes fail, as a full disk does."
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def read_directory(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_killed_training_resumes_to_the_same_model(start_osia, manifest, tmp_path):
    train = "train", manifest, "--known", "nearest,dcgan", "--method", "bosc", "--preset", "smoke", "--epochs", 150
    uninterrupted = start_osia(*train, "--out", tmp_path / "uninterrupted")
    killed = start_osia(*train, "--out", tmp_path / "resumed")
    wait_until(lambda: list(tmp_path.glob("resumed.checkpoint-*")), killed)
    killed.kill()
    assert killed.wait() == -signal.SIGKILL and not (tmp_path / "resumed").exists()

    _, messages = start_osia(*train, "--out", tmp_path / "resumed").communicate()
    uninterrupted.communicate()
    assert int(re.search(r"Resuming from the checkpoint at step (\d+)", messages)[1]) > 0
    assert (tmp_path / "resumed/model.json").read_text() == (tmp_path / "uninterrupted/model.json").read_text()
    assert not list(tmp_path.glob("*.checkpoint-*"))


@pytest.mark.parametrize(("stop_signal", "status"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGINT, 130)])
def test_killed_attribution_resumes(run_osia, start_osia, model_directory, manifest, tmp_path, stop_signal, status):
    out, partial = tmp_path / "results.csv", tmp_path / "results.csv.partial"
    run_osia("attribute", model_directory, manifest.parent / "dcgan", "--out", out)
    previous_bytes = out.read_bytes()
    command = "attribute", model_directory, manifest, "--out", out
    process = start_osia(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_until(lambda: partial.exists() and partial.stat().st_size > 10_000, process)
    process.send_signal(stop_signal)
    assert process.wait() == status and out.read_bytes() == previous_bytes

    assert int(re.search(r"Resuming after (\d+)", run_osia(*command).err)[1]) > 20
    table, first_rows = pd.read_csv(out), pd.read_csv(out, nrows=56)
    assert len(table) == 560 and table["path"].is_unique
    assert read_directory(tmp_path) == {out: out.read_bytes(), tmp_path / "results.backup-1.csv": previous_bytes}
    run_osia("attribute", model_directory, *first_rows["path"], "--out", out)
    pd.testing.assert_frame_equal(pd.read_csv(out), first_rows)


def test_a_full_disk_during_attribution(run_osia, start_osia, model_directory, manifest, tmp_path):
    out = tmp_path / "results.csv"
    command = "attribute", model_directory, manifest.parent / "dcgan", "--out", out
    run_osia(*command)
    previous_bytes = out.read_bytes()
    process = start_osia(*command, preexec_fn=limit_file_size(5000))
    assert process.communicate()[1].splitlines()[-1] == f"osia: error: Cannot write {out}: File too large."
    assert process.returncode == 1 and out.read_bytes() == previous_bytes
    assert "Resuming" in run_osia(*command).err and len(pd.read_csv(out)) == 56
    run_osia(*command[:-1], "/dev/full").assert_error("No space left")


def test_a_full_disk_leaves_the_previous_model_intact(start_osia, model_directory, manifest, tmp_path):
    directory = shutil.copytree(model_directory, tmp_path / "model")
    before = read_directory(tmp_path)
    process = start_osia("calibrate", directory, manifest, "--false-rejection", 0.2, preexec_fn=limit_file_size(50_000))
    assert process.communicate()[1].splitlines()[-1].startswith(f"osia: error: Cannot write {directory}")
    assert read_directory(tmp_path) == before


def test_a_failed_save_keeps_the_checkpoint(run_osia, manifest, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    train = "train", manifest, "--known", "nearest,dcgan", "--preset", "smoke", "--epochs", 3, "--out", tmp_path / "m"
    with monkeypatch.context() as patch:
        patch.setattr("osia.attribution.storage.serialize_model", raise_disk_full)
        run_osia(*train).assert_error("No space left")
    assert "Resuming from the checkpoint at step 6" in run_osia(*train).err


def test_an_unwritable_output_fails_before_any_image_is_read(
    run_osia, model_directory, manifest, tmp_path, monkeypatch
):
    monkeypatch.setattr("PIL.Image.open", lambda *_, **__: pytest.fail("an image was read"))
    (blocked := tmp_path / "file").touch()
    run_osia("train", manifest, "--out", blocked / "model").assert_error("Cannot write")
    run_osia("demo", "--out", blocked / "demo").assert_error("Cannot write")
    run_osia("attribute", model_directory, manifest, "--out", blocked / "results.csv").assert_error("Cannot write")
    attribute = "attribute", model_directory, manifest, "--out", tmp_path / "results.csv"
    run_osia(*attribute, "--report", blocked / "report.html").assert_error("Cannot write")
    with stage_resumable_output(tmp_path / "results.csv", overwrite=False) as partial:
        partial.touch()
        run_osia(*attribute).assert_error("Another run")
