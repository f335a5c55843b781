"""Results files and groups files read back as manifests, from any working directory."""

import csv
import hashlib
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from osia.datasets.manifests import read_manifest
from osia.datasets.sources import list_images
from osia.errors import OsiaError

# The name of each file on disk, and the cell that osia writes for it.
ESCAPED_NAMES = {
    "plain.png": "plain.png",
    "=1+1.png": "'=1+1.png",
    "'=1+1.png": "''=1+1.png",
    "-1.png": "'-1.png",
    " @home.png": "' @home.png",
    "'tis.png": "''tis.png",
    "trailing space ": "trailing space ",
    "back\\slash.png": "back\\slash.png",
    'comma, "quote"\nand newline.png': 'comma, "quote"\nand newline.png',
    os.fsdecode(b"caf\xe9.png"): "caf\\udce9.png",
}


def write_csv(file, rows, encoding="utf-8", **dialect):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", encoding=encoding, newline="") as stream:
        csv.writer(stream, **dialect).writerows(rows)
    return file


def write_files(directory, *names, content=b"image"):
    directory.mkdir(parents=True, exist_ok=True)
    for name in names:
        (directory / name).write_bytes(content)
    return [directory / name for name in names]


def read_sources(file, **options):
    return [source.resolve() for source in read_manifest(file, **options)["source"]]


@pytest.mark.parametrize("has_absolute_path", [True, False])
@pytest.mark.parametrize(
    "dialect", [{"quoting": csv.QUOTE_NONNUMERIC}, {"delimiter": ";", "encoding": "utf-8-sig"}], ids=["osia", "Excel"]
)
def test_escaped_paths_and_labels_read_back(tmp_path, monkeypatch, has_absolute_path, dialect):
    files = write_files(tmp_path / "case", *ESCAPED_NAMES)
    rows = [["path", "label", "best_guess", "absolute_path"]]
    for cell, file in zip(ESCAPED_NAMES.values(), files, strict=True):
        rows.append([cell, "'+plus", "'+plus", str(file).encode(errors="backslashreplace").decode()])
    results = write_csv(tmp_path / "case/out/r.csv", [row[: 3 + has_absolute_path] for row in rows], **dialect)
    monkeypatch.chdir(tmp_path)
    assert read_sources(results) == files
    assert set(read_manifest(results)["label"]) == {"+plus"}


@pytest.mark.parametrize("header", [["path", "group"], ["path", "label", "p_value"]], ids=["groups", "results"])
@pytest.mark.parametrize("list_path, working_directory", [("case/out/r.csv", "."), ("elsewhere/r.csv", "case")])
def test_paths_without_absolute_path_start_where_the_command_ran(
    tmp_path, monkeypatch, header, list_path, working_directory
):
    files = write_files(tmp_path / "case/inbox", "1.png")
    file = write_csv(tmp_path / list_path, [header, ["inbox/1.png", "1"]])
    monkeypatch.chdir(tmp_path / working_directory)
    assert read_sources(file) == files


def test_absolute_path_is_preferred_until_the_images_move_or_root_is_given(tmp_path):
    (original,) = write_files(tmp_path / "case/inbox", "1.png")
    (copy,) = write_files(tmp_path / "copy/inbox", "1.png")
    file = write_csv(tmp_path / "copy/groups.csv", [["path", "group", "absolute_path"], ["inbox/1.png", 1, original]])
    assert read_sources(file) == [original]
    assert [image.source for image in list_images(pd.read_csv(file))] == [original]
    assert read_sources(file, root=tmp_path / "copy") == [copy]
    shutil.rmtree(tmp_path / "case")
    assert read_sources(file) == [copy]


def test_ambiguous_root_is_resolved_by_hash_or_rejected(tmp_path, monkeypatch):
    write_files(tmp_path / "case_a/inbox", "1.png", content=b"a")
    expected = write_files(tmp_path / "case_b/inbox", "1.png", content=b"b")
    monkeypatch.chdir(tmp_path / "case_b")
    rows = [["path", "p_value", "sha256"], ["inbox/1.png", 0.5, hashlib.sha256(b"b").hexdigest()]]
    assert read_sources(write_csv(tmp_path / "case_a/results.csv", rows)) == expected
    with pytest.raises(OsiaError, match=r"ambiguous.*case_a.*case_b"):
        read_manifest(write_csv(tmp_path / "case_a/groups.csv", [["path", "group"], ["inbox/1.png", 1]]))


def test_labeled_manifest_is_not_resolved_against_working_directory(tmp_path, monkeypatch):
    write_files(tmp_path / "flux", "1.png")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OsiaError, match="None of the listed files exists"):
        read_manifest(write_csv(Path("other/manifest.csv"), [["path", "label"], ["flux/1.png", "flux"]]))


@pytest.mark.parametrize("group", ["1", "1.0", "1,00"])
def test_group_numbers_that_a_spreadsheet_reformatted_stay_integers(tmp_path, group):
    write_files(tmp_path, "1.png", "2.png")
    rows = [["path", "group", "note"], ["1.png", group, "seen"], ["2.png", "", ""]]
    table = read_manifest(write_csv(tmp_path / "groups.csv", rows, "utf-8-sig", delimiter=";"))
    assert table[["group", "note"]].to_numpy().tolist() == [["1", "seen"], ["", ""]]
