"""Layouts, manifests, Hugging Face objects and splits."""

import io
import math
import unicodedata

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from osia.attribution.selection import load_with_targets
from osia.datasets.load import load_dataset
from osia.datasets.splits import assign_splits, inspect_images
from osia.errors import OsiaError


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def load_rows(data, directory, **options):
    "Each file's label, split and given group, by its path within `directory`. test_groups.py covers inferred groups."
    table = load_dataset(data, **options).replace({"group": {"^name:.*": ""}}, regex=True)
    return {
        row.source.relative_to(directory).as_posix(): f"{row.label} {row.split} {row.group}".strip()
        for row in table.itertuples()
    }


LAYOUTS = {
    "plain": {"flux/a/b/1.png": "flux", "画像/1": "画像", "NA/1.PNG": "NA"},
    "plain with splits": {"Train/flux/a/1.png": "flux train", "valid/flux/1.png": "flux val", "test/x/1": "x test"},
    "splits within classes": {"flux/train/1.png": "flux train", "sdxl/test/1.png": "sdxl test"},
    "GenImage": {
        "ADM/imagenet_ai_0508_adm/train/ai/1.PNG": "ADM train",
        "ADM/imagenet_ai_0508_adm/val/nature/1.JPEG": "real val",
        "glide/val/ai/1.png": "glide val",
    },
    "ForenSynths": {"progan/train/1_fake/1.png": "progan", "progan/cat/0_real/1": "real", "crn/1_fake/1.png": "crn"},
    "GenImage, archives": {
        "imagenet_glide/val/ai/1.png": "imagenet_glide val",
        "imagenet_glide/val/nature/2": "real val",
    },
    "ForenSynths, training set": {
        "airplane/1_fake/1.png": "progan",
        "train/1_fake/1": "progan",
        "cat/0_real/1": "real",
    },
    "ForenSynths, all splits": {
        "train/train/1_fake/1.png": "progan train",
        "train/cat/0_real/1.png": "real train",
        "val/cat/1_fake/1.png": "progan val",
        "test/stylegan/cat/1_fake/1.png": "stylegan test",
        "test/crn/1_fake/1.png": "crn test",
    },
    "ForenSynths, archives": {
        "progan_train/cat/1_fake/1.png": "progan train",
        "progan_val/train/1_fake/1.png": "progan val",
        "CNN_synth_testset/biggan/1_fake/1.png": "biggan",
    },
    "ForenSynths, generator then split": {"progan/val/cat/1_fake/1.png": "progan val"},
    "DiffusionForensics": {
        "images/train/lsun_bedroom/adm/1.png": "adm train",
        "images/test/imagenet/real/n01/1.jpg": "real test",
    },
    "Synthbuster": {"dalle2/r0a1ft.png": "dalle2  r0a1ft", "glide/r0a1ft.png": "glide  r0a1ft"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_directory_layouts(tmp_path, layout):
    create_files(tmp_path, *LAYOUTS[layout], "prompts.csv", ".DS_Store", ".ipynb_checkpoints/1.png")
    (tmp_path / "classes.txt").write_text("flux\t0\nsd1.5\t1\n")
    assert load_rows(tmp_path, tmp_path) == LAYOUTS[layout]


@pytest.mark.parametrize(
    "names",
    [["1.png"], ["train/1.png", "test/1.png"], ["train/0_real/1.png", "train/1_fake/1.png", "val/1_fake/1.png"]],
)
def test_directories_without_classes_are_rejected(tmp_path, names):
    create_files(tmp_path, *names)
    with pytest.raises(OsiaError, match="Cannot determine the class"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("generator, categories", [("stylegan2", ["car", "cat"]), ("mine", ["horse", "zebra"])])
def test_forensynths_directory_of_one_generator(tmp_path, generator, categories):
    create_files(
        tmp_path / generator, *(f"{name}/{kind}/1.png" for name in categories for kind in ("0_real", "1_fake"))
    )
    assert load_dataset(tmp_path / generator)["label"].tolist() == ["real", generator] * 2


def test_artifact_metadata_gives_labels(tmp_path):
    create_files(tmp_path, "cips/a/1.jpg", "cips/b/2.jpg", "coco/3.jpg")
    (tmp_path / "cips/metadata.csv").write_text("image_path,target,category\na/1.jpg,6,face\nb/2.jpg,0,face\n")
    (tmp_path / "coco/metadata.csv").write_text("filename,image_path,target,category\n3.jpg,3.jpg,0,cat\n")
    cips = {"cips/a/1.jpg": "cips", "cips/b/2.jpg": "real"}
    assert load_rows(tmp_path / "cips", tmp_path) == cips
    assert load_rows(tmp_path, tmp_path) == cips | {"coco/3.jpg": "real"}


def test_osma_lists_give_labels_and_splits(tmp_path):
    create_files(tmp_path, "data/my faces/1.png", "data/my faces/2.png", "data/3.png", "annotations/notes.txt")
    lists = tmp_path / "annotations"
    (lists / "split1_train.txt").write_text("./data/gone.png\t1\n./data/my faces/1.png\t0\n")
    (lists / "split1_test.txt").write_text("data/my faces/2.png\t0\r\n\r\n", encoding="utf-16")
    (lists / "split1_test_out.txt").write_text("data/3.png\t0")
    expected = {
        "data/gone.png": "1 train",
        "data/my faces/1.png": "0 train",
        "data/my faces/2.png": "0 test",
        "data/3.png": "out-0 test",
    }
    assert load_rows(tmp_path, tmp_path) == load_rows(lists.glob("split1*"), tmp_path) == expected

    (lists / "other_train.txt").write_text("data/3.png\t0\n")
    with pytest.raises(OsiaError, match="number the same split"):
        load_dataset(tmp_path)
    (lists / "split2_train.txt").write_text("data/3.png\t0\nTotal\t1\n")
    with pytest.raises(OsiaError, match="line 2"):
        load_dataset(lists / "split2_train.txt")


@pytest.mark.parametrize("path", ["/home/someone/set/{}/1.png", "D:\\set\\{}\\1.png", "/home/someone/set/{}"])
def test_absolute_paths_from_another_computer(tmp_path, path):
    create_files(tmp_path, "disk/lsgm/1.png", "disk/taming/1.png")
    text = f"img_name,path,label,mask\n1.png,{path.format('lsgm')},0,\n1.png,{path.format('taming')},1,\n"
    for directory in (tmp_path, tmp_path / "disk"):
        (directory / "list.csv").write_text(text)
    expected = {"disk/lsgm/1.png": "0", "disk/taming/1.png": "1"}
    assert load_rows(tmp_path / "disk/list.csv", tmp_path) == expected
    assert load_rows(tmp_path / "list.csv", tmp_path, root=tmp_path / "disk") == expected
    with pytest.raises(OsiaError, match="None of the listed files exists"):
        load_dataset(tmp_path / "list.csv")


MANIFEST = "path,label,split,group\nmy é/1.png,flux dev,train,007\nmy é/2.png,NA,val,\n"


@pytest.mark.parametrize(
    "text, encoding",
    [
        (MANIFEST.replace(",", "\t"), "utf-16"),
        ("sep=;\n" + MANIFEST.replace(",", ";"), "utf-8-sig"),
        (MANIFEST.replace("\n", "\r"), "utf-8"),
        (MANIFEST.replace("\n", ",,\n\n").replace(",", " , "), "utf-8"),
        (MANIFEST.replace("flux dev", '"flux\xa0dev"').replace("train", "TRAINING"), "utf-8"),
        (MANIFEST.replace("\nmy é/2", "\npath,label,split,group\nmy é/2"), "utf-8"),
        (unicodedata.normalize("NFD", MANIFEST), "utf-8"),
        (MANIFEST + "Total,2,,\n", "utf-8"),
        (f"```csv\n{MANIFEST}```\n", "utf-8"),
    ],
)
def test_manifests_as_spreadsheets_save_them(tmp_path, text, encoding):
    create_files(tmp_path, "my é/1.png", "my é/2.png")
    (tmp_path / "Manifest.CSV").write_bytes(text.encode(encoding))
    assert load_rows(tmp_path, tmp_path) == {"my é/1.png": "flux dev train 007", "my é/2.png": "NA val"}


@pytest.mark.parametrize(
    "content, cause",
    [
        (b"", "no header"),
        (b"file,label\n1.png,a\n", "'path' column"),
        (b"path,class\n1.png,a\n", "no 'label' column"),
        (b"path,label\n", "no images"),
        (b"path,label,Label\n1.png,a,b\n", "two columns called 'label'"),
        (b"path,label\n1.png,\n", "no label for .*1.png"),
        (b"path,label\n1.png,a\n\n,b\n", "line 4: the path is empty"),
        (b'path,label\n1.png,"a\n2.png,b\n', "line 3"),
        (b"path,label\n1.png,a b\n2.png,a  b\n", "Spell them alike"),
        (b"path,label\n1.png,1\n2.png,1.0\n", "Spell them alike"),
        (b"path,label,split\n1.png,a,dev\n", "split 'dev'"),
        (b"path,label\n1.png,caf\xe9\n", "Save it as CSV UTF-8"),
    ],
)
def test_malformed_manifest_error_names_the_cause(tmp_path, content, cause):
    create_files(tmp_path, "1.png")
    (tmp_path / "list.csv").write_bytes(content)
    with pytest.raises(OsiaError, match=cause):
        load_dataset(tmp_path / "list.csv")


@pytest.mark.parametrize(
    "labels, classes, expected",
    [(["7.0", "8.0"], ["3", "7"], [1, -1]), (["7", "8"], ["007", "008"], [0, 1]), (["07", "7"], ["7", "8"], [-1, 0])],
)
def test_reformatted_integer_labels_match_the_classes_of_a_model(tmp_path, labels, classes, expected):
    create_files(tmp_path, "a.png", "b.png")
    (tmp_path / "manifest.csv").write_text("path,label\na.png,{}\nb.png,{}\n".format(*labels))
    assert load_with_targets(tmp_path, classes)["target"].tolist() == expected


def test_lists_of_files_and_of_class_directories(tmp_path):
    create_files(tmp_path, "flux/1.png", "flux/.ipynb_checkpoints/1.png", "sdxl/1.png", "sdxl/._1.png")
    for paths in (tmp_path.rglob("*.png"), tmp_path.rglob("*"), tmp_path.glob("*")):
        assert sorted(load_dataset(paths)["label"]) == ["flux", "sdxl"]


def test_hugging_face_keeps_class_names_splits_and_encoding():
    import datasets

    def make_image_cell(color, format):
        file = io.BytesIO()
        Image.new("RGB", (8, 8), color).save(file, format)
        return {"bytes": file.getvalue(), "path": None}

    features = datasets.Features(photo=datasets.Image(), maker=datasets.ClassLabel(names=["flux", "sdxl"]))
    cells = [make_image_cell("red", "PNG"), make_image_cell("blue", "JPEG"), {"bytes": b"text", "path": None}, None]
    data = datasets.Dataset.from_dict({"photo": cells, "maker": [0, 1, 1, 0]}, features)
    parts = datasets.DatasetDict(train=data.select([1, 0]), validation=data.select([2, 3]))
    table = inspect_images(load_dataset(parts))
    assert table[["label", "split", "format"]].to_numpy().tolist() == [
        ["sdxl", "train", "JPEG"],
        ["flux", "train", "PNG"],
        ["sdxl", "val", ""],
        ["flux", "val", ""],
    ]
    assert (table["error"] != "").tolist() == [False, False, True, True]
    with pytest.raises(OsiaError, match="streaming"):
        load_dataset(data.to_iterable_dataset())


def make_inspected_table(rows):
    "A table as `inspect_images` gives it, from rows of label, pixel hash, group and split."
    table = pd.DataFrame(rows, columns=["label", "pixel_hash", "group", "split"])
    return table.assign(path=table.index.astype(str), error="")


deterministic_settings = settings(derandomize=True, database=None, deadline=None, max_examples=40)
seeds = st.integers(0, 1000)
images = st.lists(  # the pixel hash starts with the label, so no image is in two classes
    st.tuples(st.sampled_from("abc"), st.integers(0, 30), st.sampled_from(["", "", "", *"pqrstuvwxyz"])).map(
        lambda row: (row[0], f"{row[0]}{row[1]}", row[2])
    ),
    min_size=10,
    max_size=60,
)


@deterministic_settings
@given(images, seeds)
def test_assignment_preserves_rows_and_groups_and_ignores_order(rows, seed):
    table = make_inspected_table([(*row, "") for row in rows])
    assigned = assign_splits(table, seed)
    assert assigned.drop(columns="split").equals(table.drop(columns="split"))
    assert set(assigned["label"][assigned["split"] == "train"]) == set(table["label"])
    for key in ("group", "pixel_hash"):
        assert (assigned[assigned[key] != ""].groupby(key)["split"].nunique() == 1).all()
    assert assign_splits(table.sample(frac=1, random_state=0), seed).sort_index().equals(assigned)


@deterministic_settings
@given(images, st.lists(st.sampled_from(["", "train", "val", "test"]), min_size=7, max_size=7), seeds)
def test_given_splits_are_kept_and_never_leak(rows, splits, seed):
    # A group has one split, which some of its rows leave blank.
    given_splits = [splits[(ord(group) if group else index) % 7] for index, (_, _, group) in enumerate(rows)]
    table = make_inspected_table([(*row, given_splits[index] if index % 4 else "") for index, row in enumerate(rows)])
    result = assign_splits(table, seed)
    assert result["split"].isin(["train", "val", "test"]).all()
    for key in ("group", "pixel_hash"):
        assert (result[result[key] != ""].groupby(key)["split"].nunique() == 1).all()
    before = table["split"][result.index]
    assert (result["split"] == before)[before.isin(["val", "test"])].all()
    assert set(result["pixel_hash"]) == set(table["pixel_hash"])  # only duplicates are dropped
    assert set(table.index[table["split"] == "train"]) <= set(result.index)


@deterministic_settings
@given(st.lists(st.integers(3, 200), min_size=1, max_size=4), seeds)
def test_val_and_test_each_get_20_percent_of_every_class(sizes, seed):
    sizes = [100, *sizes]
    table = make_inspected_table(
        [(str(label), f"{label}-{index}", "", "") for label, size in enumerate(sizes) for index in range(size)]
    )
    assigned = assign_splits(table, seed)
    counts = pd.crosstab(assigned["label"], assigned["split"])
    assert counts["val"].tolist() == counts["test"].tolist() == [math.ceil(size / 5) for size in sizes]


def test_a_small_set_gets_enough_validation_images_and_the_seed_chooses_them():
    table = make_inspected_table([("ab"[index % 2], str(index), "", "") for index in range(60)])
    first, second = (assign_splits(table, seed)["split"] for seed in (0, 1))
    assert first.value_counts().to_dict() == {"train": 28, "val": 20, "test": 12}
    assert not first.equals(second)


def test_missing_split_is_taken_from_training(caplog):
    table = make_inspected_table([("a", str(index), "", "train" if index < 100 else "test") for index in range(110)])
    splits = assign_splits(table)["split"]
    assert splits[:100].value_counts().to_dict() == {"train": 80, "val": 20}
    assert np.all(splits[100:] == "test")
    assert "no val split" in caplog.text
