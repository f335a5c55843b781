"""No command destroys data without --overwrite, widens permissions, or leaves temporary directories."""

import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from osia import Attributor, SubsetScanner
from osia.utils.files import replace_atomically
from osia.zoo.photos import photo_crops


def list_names(directory):
    return sorted(os.listdir(directory))


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


@pytest.fixture
def attribute(run_osia, model_directory, manifest, tmp_path, monkeypatch):
    "Runs `osia attribute` in a working directory that contains `case_a` and `case_b`, with three images each."
    monkeypatch.chdir(tmp_path)
    for case, generator in {"case_a": "nearest", "case_b": "dcgan"}.items():
        Path(case).mkdir()
        for index in range(3):
            shutil.copy(manifest.parent / generator / f"test-00{index}.png", case)
    return lambda *arguments: run_osia("attribute", model_directory, *arguments)


@pytest.fixture
def interrupt_after_two_rows(monkeypatch):
    "Interrupts the next run of `osia attribute` only."
    generate_rows = Attributor.rows

    def generate_two_rows(self, images, exact):
        monkeypatch.setattr(Attributor, "rows", generate_rows)
        yield from generate_rows(self, images[:2], exact)
        raise KeyboardInterrupt

    return lambda: monkeypatch.setattr(Attributor, "rows", generate_two_rows)


def test_another_case_keeps_the_previous_outputs_in_backups(attribute):
    options = "--out", "out/results.csv", "--report", "out/report.html"
    for _ in range(2):
        assert "backup" not in attribute("case_a", *options).err
    case_a = read_files(Path("out"))
    assert sorted(case_a) == ["report.html", "results.csv"]

    messages = attribute("case_b", *options).err
    for name, backup in {"results.csv": "results.backup-1.csv", "report.html": "report.backup-1.html"}.items():
        assert Path("out", backup).read_bytes() == case_a[name] and backup in messages

    attribute("case_a", *options)
    assert "results.backup-1.csv" in attribute("case_b", *options).err
    assert len(list_names("out")) == 6  # one backup for each case and output


def test_overwrite_makes_no_backup(attribute):
    Path("results.csv").write_text("user's text")
    assert attribute("case_a", "--out", "results.csv", "--overwrite").status == 0
    assert len(pd.read_csv("results.csv")) == 3 and list_names(".") == ["case_a", "case_b", "results.csv"]


def test_an_unrelated_file_with_a_backups_name_is_kept(attribute):
    Path("r[1].backup-1.csv").write_text("unrelated")
    Path("r[1].csv").write_text("previous")
    attribute("case_a", "--out", "r[1].csv")
    assert [Path(f"r[1].backup-{number}.csv").read_text() for number in (1, 2)] == ["unrelated", "previous"]


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_a_users_partial_and_lock_files_survive(attribute, options):
    Path("results.csv.partial").write_text("user's draft")
    Path("results.csv.lock").write_text("user's lock")
    assert "results.csv.backup-1.partial" in attribute("case_a", "--out", "results.csv", *options).err
    assert Path("results.csv.backup-1.partial").read_text() == "user's draft"
    assert Path("results.csv.lock").read_text() == "user's lock"


def test_a_symbolic_link_named_as_the_partial_file_is_not_written_through(attribute):
    Path("notes.txt").write_text("notes")
    Path("results.csv.partial").symlink_to("notes.txt")
    assert attribute("case_a", "--out", "results.csv").status == 0
    assert Path("notes.txt").read_text() == "notes" and not Path("results.csv").is_symlink()


def test_the_rows_of_an_interrupted_run_survive_another_case(attribute, interrupt_after_two_rows):
    interrupt_after_two_rows()
    assert attribute("case_a", "--out", "results.csv").status == 130
    attribute("case_b", "--out", "results.csv")
    assert list(pd.read_csv("results.csv.backup-1.partial")["path"]) == ["case_a/test-000.png", "case_a/test-001.png"]


def test_an_output_that_is_an_input_is_refused(attribute, run_osia, model_directory):
    Path("list.csv").write_text("path\ncase_a/test-000.png\n")
    images = read_files(Path("case_a"))
    attribute("list.csv", "--out", "./list.csv").assert_error("also an input", "--overwrite")
    attribute("list.csv", "--out", "r.csv", "--report", "list.csv").assert_error("also an input")
    attribute("list.csv", "--out", "case_a/test-000.png").assert_error("also an input")
    attribute("case_a", "--out", "case_a/test-001.png").assert_error("also an input")
    shutil.copytree(model_directory, "model")
    run_osia("attribute", "model", "case_a", "--out", "model/model.json").assert_error("also an input")
    assert read_files(Path("case_a")) == images and read_files(Path("model")) == read_files(model_directory)

    assert attribute("list.csv", "--out", "list.csv", "--overwrite").status == 0
    assert list(pd.read_csv("list.csv")["best_guess"]) == ["nearest"]


def test_outputs_and_backups_among_the_images_are_not_inputs(attribute):
    shutil.copy("case_a/test-000.png", "case_a/photo.backup-1.png")
    Path("case_a/results.csv.partial").write_text("user's draft")
    for rate in (0.1, 0.2, 0.3):
        attribute("case_a", "--out", "case_a/results.csv", "--report", "case_a/report.html", "--false-rejection", rate)
    names = [Path(path).name for path in pd.read_csv("case_a/results.csv")["path"]]
    assert names == ["photo.backup-1.png", "test-000.png", "test-001.png", "test-002.png"]
    assert len(list(Path("case_a").glob("re*.backup-*"))) == 5


def test_a_shell_pattern_that_matches_the_outputs_can_be_repeated(attribute):
    options = "--out", "case_a/results.csv", "--report", "case_a/report.html"
    for name in ("test-000.png", "test-001.png", "test-002.png"):
        assert attribute(*Path("case_a").iterdir(), *options).status == 0
        assert sorted(pd.read_csv("case_a/results.csv")["path"]) == sorted(map(str, Path("case_a").glob("*.png")))
        Path("case_a", name).unlink()
    attribute(*Path("case_b").iterdir(), "--out", "case_b/test-000.png").assert_error("also an input")


def test_files_backups_and_partial_files_keep_the_mode(attribute, interrupt_after_two_rows):
    options = "--out", "out/results.csv", "--report", "out/report.html"
    attribute("case_a", *options)
    for path in Path("out").iterdir():
        path.chmod(0o600)
    interrupt_after_two_rows()
    attribute("case_b", *options)
    assert get_mode("out/results.csv.partial") == 0o600
    assert "Resuming after 2" in attribute("case_b", *options).err
    assert [get_mode(path) for path in Path("out").iterdir()] == [0o600] * 4


def test_calibrate_keeps_the_previous_model_and_the_modes(run_osia, model_directory, manifest, tmp_path):
    model, backup = shutil.copytree(model_directory, tmp_path / "model"), tmp_path / "model.backup-1"
    (model / "notes.txt").write_text("notes")
    (model / "model.json").chmod(0o600)
    model.chmod(0o700)
    previous = read_files(model)
    command = "calibrate", model, manifest, "--false-rejection"
    assert str(backup) in run_osia(*command, 0.2).err
    assert read_files(backup) == previous and (model / "notes.txt").read_text() == "notes"
    assert [Attributor.load(directory).false_rejection for directory in (backup, model)] == [0.05, 0.2]

    assert run_osia(*command, 0.2).status == run_osia(*command, 0.3, "--overwrite").status == 0
    assert list_names(tmp_path) == ["model", "model.backup-1"]
    assert [get_mode(path) for path in (model, backup, model / "model.json")] == [0o700, 0o700, 0o600]


@pytest.mark.parametrize("kind", ["model", "scanner"])
def test_saving_again_keeps_modes_and_other_files(kind, model_directory, tmp_path):
    if kind == "model":
        estimator = Attributor.load(model_directory)
    else:
        estimator = SubsetScanner(preset="smoke", permutations=99).fit(photo_crops("train", 40, 32))
    estimator.save(directory := tmp_path / kind)
    (directory / "notes.txt").write_text("notes")
    for path in directory.iterdir():
        path.chmod(0o640)
    directory.chmod(0o700)
    estimator.save(directory, overwrite=True)
    assert get_mode(directory) == 0o700 and {get_mode(path) for path in directory.iterdir()} == {0o640}
    assert (directory / "notes.txt").read_text() == "notes" and list_names(tmp_path) == [kind]


def test_demo_keeps_a_users_image_and_model(run_osia, model_directory, tmp_path):
    shutil.copytree(model_directory, tmp_path / "demo-model")
    (tmp_path / "roc.png").write_text("user's image")
    first, second = (run_osia("demo", "--preset", "smoke", "--out", tmp_path) for _ in range(2))
    assert "roc.backup-1.png" in first.err and "demo-model.backup-1" in first.err and second.status == 0
    assert (tmp_path / "roc.backup-1.png").read_text() == "user's image"
    assert read_files(tmp_path / "demo-model.backup-1") == read_files(model_directory)
    assert list_names(tmp_path) == ["demo-model", "demo-model.backup-1", "matrix.png", "roc.backup-1.png", "roc.png"]


WRITER = """
import sys
from pathlib import Path
from osia.utils.files import replace_atomically

with replace_atomically(Path(sys.argv[1])) as draft:
    draft.write_text("draft")
    print(draft, flush=True)
    input()
"""


def test_only_the_temporary_directories_of_killed_runs_are_removed(attribute):
    def start_writer(name):
        process = subprocess.Popen([sys.executable, "-c", WRITER, name], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        return process, Path(os.fsdecode(process.stdout.readline().strip()))

    (live, live_draft), (killed, killed_draft) = start_writer("live.txt"), start_writer("killed.txt")
    with live, killed:
        killed.kill()
        killed.wait()
        assert killed_draft.exists()
        attribute("case_a", "--out", "results.csv")
        assert live_draft.exists() and len(list(Path().glob(".osia-*"))) == 1
        live.communicate(b"\n")
    assert list_names(".") == ["case_a", "case_b", "live.txt", "results.csv"]


def test_a_write_keeps_the_draft_of_an_enclosing_write(tmp_path):
    with replace_atomically(tmp_path / "outer") as outer_draft:
        outer_draft.write_text("outer")
        with replace_atomically(tmp_path / "inner") as inner_draft:
            inner_draft.write_text("inner")
    assert read_files(tmp_path) == {"outer": b"outer", "inner": b"inner"}


def test_a_directory_without_a_lock_is_removed_only_if_it_is_an_old_draft(attribute):
    attribute("case_a", "--out", "results.csv")
    files = [
        Path(name) for name in (".osia-old_0001/results.csv", ".osia-settings/notes", ".osia-new_0001/results.csv")
    ]
    for file in files:
        file.parent.mkdir()
        file.write_text("text")
    for file in files[:2]:
        os.utime(file, (0, 0))
        os.utime(file.parent, (0, 0))
    attribute("case_a", "--out", "results.csv")
    assert [file.parent.exists() for file in files] == [False, True, True]


KILLED_BETWEEN_RENAMES = """
import os, signal, sys
from pathlib import Path
from osia.utils.outputs import write_directory

def replace_and_kill(source, destination):
    os.replace(source, destination)
    os.kill(os.getpid(), signal.SIGKILL)

Path.replace = replace_and_kill
write_directory(Path(sys.argv[1]), {"model.json": b"new"}, backup=sys.argv[2] == "True")
"""


@pytest.mark.parametrize("backup", [False, True])
def test_a_kill_between_two_renames_leaves_the_old_directory_visible(tmp_path, backup):
    (model := tmp_path / "model").mkdir()
    (model / "model.json").write_bytes(b"old")
    process = subprocess.run([sys.executable, "-c", KILLED_BETWEEN_RENAMES, model, str(backup)], check=False)
    assert process.returncode == -signal.SIGKILL
    with replace_atomically(tmp_path / "other") as draft:
        draft.touch()
    [previous] = tmp_path.glob("model.*")
    assert read_files(previous) == {"model.json": b"old"} and not list(tmp_path.glob(".osia-*"))
