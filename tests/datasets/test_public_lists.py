"""Synthetic lists in the formats of ICTMCG/POSE and wangjun9276/OpenGANForensics."""

import pytest

from osia import OsiaError, load_dataset
from osia.datasets.sources import list_images

OSMA_LISTS = {
    "train": {"real/my faces/1.png": 0, "fake/a/2.png": 1},
    "val": {"real/my faces/3.png": 0},
    "test": {"fake/a/4.png": 1},
    "test_out": {"fake/seed/5.png": 0, "fake/arch/6.png": 1, "fake/data/7.png": 2},
    "test_out_seed": {"fake/seed/5.png": 0},
    "test_out_arch": {"fake/arch/6.png": 0},
    "test_out_dataset": {"fake/data/7.png": 0},
}
OSMA_ROWS = ["1 0 train", "2 1 train", "3 0 val", "4 1 test", "5 out-0 test", "6 out-1 test", "7 out-2 test"]


def write_file(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_osma(directory, benchmark):
    for name, labels in OSMA_LISTS.items():
        lines = [f"./dataset/OSMA/{path}\t{label}\n" for path, label in labels.items()]
        write_file(directory / f"{benchmark}_{name.split('_')[0]}/annotations/{benchmark}_{name}.txt", "".join(lines))
        for path in labels:
            write_file(directory / "OSMA" / path)


def load_rows(data, **options):
    return sorted(f"{row.source.stem} {row.label} {row.split}" for row in load_dataset(data, **options).itertuples())


def test_osma_counts_each_image_once(tmp_path):
    directory = tmp_path / "dataset"
    write_osma(directory, "split1")
    lists = sorted(directory.glob("*/annotations/*.txt"))
    assert load_rows(directory) == load_rows(lists) == load_rows(directory.glob("split1_*")) == OSMA_ROWS
    assert load_rows(directory / "split1_test") == OSMA_ROWS[3:]
    assert len(list_images(lists)) == len(OSMA_ROWS)

    (directory / "split1_test/annotations/split1_test_out.txt").unlink()
    expected = ["4 1 test", "5 out_seed-0 test", "6 out_arch-0 test", "7 out_dataset-0 test"]
    assert load_rows(directory / "split1_test") == expected


def test_osma_benchmarks_are_not_mixed(tmp_path):
    directory = tmp_path / "dataset"
    write_osma(directory, "split1")
    write_osma(directory, "split2")
    for data in (directory, [directory / "split1_train", directory / "split2_test"]):
        with pytest.raises(OsiaError, match=r"split1, split2.*split1_train"):
            load_dataset(data)
    assert load_rows(directory / "split2_train") == OSMA_ROWS[:2]


def test_bosc_lists_give_split_and_class_by_their_names(tmp_path):
    expected = []
    for label in ("bowl_cut", "young_4"):
        for name, split in {"train": "train", "valid": "val", "test": "test"}.items():
            write_file(tmp_path / f"faces/{name}/{label}/{label}_  1.jpg")
            row = f"{label}_  1.jpg,/media/disk/{name}/{label}/{label}_  1.jpg,5,/media/disk/{name}/masks/1.jpg"
            write_file(tmp_path / f"data/{label}_{name}.csv", f"img_name,path,label,mask\n{row}\n")
            expected.append(f"{label}_  1 {label} {split}")
    write_file(tmp_path / "data/none_train.csv", "img_name,path,label,mask\n")
    write_file(tmp_path / "data/labels_train_list.txt", "bowl_cut\nyoung_4")
    for data in (tmp_path / "data", tmp_path.glob("data/*.csv")):
        assert load_rows(data, root=tmp_path / "faces") == sorted(expected)
    assert load_rows(tmp_path / "data/young_4_valid.csv", root=tmp_path / "faces") == ["young_4_  1 young_4 val"]


def test_joined_manifests_take_splits_from_their_names(tmp_path):
    for name in ("train", "test"):
        write_file(tmp_path / f"{name}.png")
        write_file(tmp_path / f"faces_{name}.csv", f"path,label\n{name}.png,flux\n")
    assert load_rows(tmp_path.glob("*.csv")) == ["test flux test", "train flux train"]
    assert load_rows(tmp_path / "faces_test.csv") == ["test flux "]


@pytest.mark.parametrize("line", ['"{}"\t"{}"', "{};{};", "{},{}", "{}\t{}.0", "{};{},00", "{}\t{}E+00"])
def test_osma_list_as_spreadsheets_save_it(tmp_path, line):
    paths = ["./data/my faces/a.png", "./data/b.png"]
    for path in paths:
        write_file(tmp_path / path)
    write_file(tmp_path / "split1_val.txt", "\r\n".join(map(line.format, paths, [0, 7])))
    write_file(tmp_path / "sizes.txt", "data/b.png,512\n")
    assert load_rows(tmp_path) == ["a 0 val", "b 7 val"]


@pytest.mark.parametrize("number", ["{}.0", "{},00", "{}E+00"])
def test_csv_lists_with_reformatted_numbers_and_headers(tmp_path, number):
    write_file(tmp_path / "cips/a.png")
    write_file(tmp_path / "cips/b.png")
    rows = f"a.png;{number.format(0)}\nb.png;{number.format(6)}\n"
    write_file(tmp_path / "cips/metadata.csv", f"Image Path;Target\n{rows}")
    assert load_rows(tmp_path) == ["a real ", "b cips "]
    write_file(tmp_path / "LSGM_valid.csv", f"Img Name;Path;Label\na.png;/media/cips/a.png;{number.format(7)}\n")
    assert load_rows(tmp_path / "LSGM_valid.csv") == ["a LSGM val"]


def test_an_artifact_target_must_be_an_integer(tmp_path):
    write_file(tmp_path / "metadata.csv", "image_path,target\na.png,real\n")
    with pytest.raises(OsiaError, match="line 2: the target 'real' is not an integer"):
        load_dataset(tmp_path)
