"""The CSV files that osia writes read back: from any working directory, and after a spreadsheet saved them."""

import csv
import io
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

from osia import Attributor, OsiaError
from osia.datasets.discovered_groups import check_no_groups_file, read_group_images
from osia.datasets.sources import list_images
from osia.results import read_results

NAMES = ["=a.png", "'b.png", "-c.png", " d .png ", 'e;"f",.png', "two\nlines.png", "back\\slash.png", "копия.png"]


@pytest.fixture
def input_directory(manifest, tmp_path, monkeypatch):
    "The working directory, with one image for each of `NAMES`."
    (input_directory := tmp_path / "inputs").mkdir()
    for index, name in enumerate(NAMES):
        shutil.copy(manifest.parent / f"nearest/test-00{index}.png", input_directory / name)
    monkeypatch.chdir(input_directory)
    return input_directory


@pytest.mark.parametrize("command", ["attribute", "discover", "stdout"])
def test_a_csv_reads_back_from_another_directory(
    run_osia, model_directory, input_directory, tmp_path, monkeypatch, command
):
    names = [*NAMES, os.fsdecode(b"caf\xe9.png")]
    shutil.copy(NAMES[0], names[-1])
    out = tmp_path / "out.csv"
    if command == "stdout":
        out.write_text(run_osia("attribute", model_directory, "--", *names).out, "utf-8", newline="")
    else:
        assert run_osia(command, "--out", out, model_directory, "--", *names).status == 0
    assert list(pd.read_csv(out)["path"][:3]) == ["'=a.png", "''b.png", "'-c.png"]

    (tmp_path / NAMES[0]).write_text("another file of the same name")
    monkeypatch.chdir(tmp_path)
    assert [Path(image.source) for image in list_images(out)] == [input_directory / name for name in names]


def save_as_spreadsheet(path, delimiter, encoding, convert_cell):
    "Save the CSV file `path` again, with an added column and CRLF line endings."
    with open(path, encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    with open(path, "w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow([*header, "notes"])
        writer.writerows([*map(convert_cell, header, row), "seen"] for row in rows)


def test_read_results_takes_a_spreadsheets_file_without_the_images(run_osia, model_directory, input_directory):
    expected = Attributor.load(model_directory).predict(".")
    run_osia("attribute", model_directory, ".", "--out", out := input_directory.parent / "results.csv")
    for name in NAMES:
        os.unlink(name)
    assert read_results(out).to_csv() == expected.to_csv()

    def localize_cell(column, cell):
        is_number = column in ("score", "p_value", "false_rejection")
        return cell.replace(".", ",") if is_number else cell.upper() if column == "exact" else cell

    save_as_spreadsheet(out, ";", "utf-8-sig", localize_cell)
    assert read_results(out).to_csv() == expected.assign(notes="seen").to_csv()


def test_read_results_names_an_ambiguous_number(tmp_path):
    (file := tmp_path / "results.csv").write_text('path,score,p_value,false_rejection\na.png,"1,234",0.5,0.05\n')
    with pytest.raises(OsiaError, match="line 2: score is '1,234'"):
        read_results(file)


@pytest.mark.parametrize("has_absolute_path", [False, True])
@pytest.mark.parametrize(
    ("delimiter", "encoding", "decimals"), [(",", "utf-8-sig", ".0"), (";", "utf-8-sig", ",0"), ("\t", "utf-16", "")]
)
def test_a_spreadsheets_groups_file_gives_only_the_chosen_group(
    run_osia, model_directory, manifest, input_directory, has_absolute_path, delimiter, encoding, decimals
):
    table = pd.DataFrame({"path": ["'=a.png", "''b.png", "копия.png"], "group": ["1", "", "2"]})
    if has_absolute_path:
        table["absolute_path"] = [input_directory / name for name in ("=a.png", "'b.png", "копия.png")]
    table.to_csv("groups.csv", index=False)
    save_as_spreadsheet(
        "groups.csv", delimiter, encoding, lambda column, cell: cell + decimals if cell.isdigit() else cell
    )
    assert [Path(image.source).resolve() for image in read_group_images(["groups.csv"], [1])] == [
        input_directory / "=a.png"
    ]
    run_osia("add-class", model_directory, manifest, "new", "groups.csv", "--out", "new").assert_error("--group")
    with pytest.raises(OsiaError, match="--group"):
        Attributor.load(model_directory).add_class(manifest, "new", Path("groups.csv"))


@pytest.mark.parametrize(
    "text",
    [
        "Path,Group,label\na,1,new\nb,,new",
        "path,group\na,1\nb,junk",
        "path,group\na,\nb,",
        "group,path\n1E+00,a",
        "path,group",
    ],
)
def test_an_edited_groups_file_requires_a_group(tmp_path, text):
    (file := tmp_path / "groups.csv").write_text(text)
    with pytest.raises(OsiaError, match="--group"):
        check_no_groups_file([tmp_path, file])


@pytest.mark.parametrize("text", ["path\na", "path,group\na,a cat\nb,a dog", "path,label,group\na,new,1\nb,new,2"])
def test_a_manifest_of_one_class_requires_no_group(tmp_path, text):
    (file := tmp_path / "manifest.csv").write_text(text)
    assert check_no_groups_file(file) is None


def test_a_non_numeric_group_is_named_in_the_error(tmp_path):
    (file := tmp_path / "groups.csv").write_text("path,group\na.png,1\nb.png,1?\n")
    with pytest.raises(OsiaError, match=r"line 3: group is '1\?'"):
        read_group_images([str(file)], [1])


@pytest.mark.parametrize("encoding", ["cp1252", "ascii", "utf-16"])
def test_csv_on_standard_output_is_utf_8(run_osia, model_directory, input_directory, monkeypatch, encoding):
    monkeypatch.setattr("sys.stdout", stdout := io.TextIOWrapper(io.BytesIO(), encoding, newline="\r\n"))
    assert run_osia("attribute", model_directory, "копия.png", "two\nlines.png").status == 0
    assert list(pd.read_csv(io.BytesIO(stdout.buffer.getvalue()))["path"]) == ["копия.png", "two\nlines.png"]


def test_other_output_escapes_what_its_encoding_lacks(start_osia, manifest, tmp_path):
    for name, label in {"nearest": "é", "dcgan": "я"}.items():
        shutil.copytree(manifest.parent / name, tmp_path / "data" / label)
    options = "--preset", "smoke", "--epochs", 1, "--out", tmp_path / "model"
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    process = start_osia("train", tmp_path / "data", *options, env=environment, encoding="cp1252")
    assert "Classes: é, \\u044f" in process.communicate()[0] and process.returncode == 0
