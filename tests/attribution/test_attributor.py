"""Training and prediction from Python."""

import io
import json
import shutil
import socket

import numpy as np
import pytest
import torch
from PIL import Image

from osia import Attributor, OsiaError, load_dataset
from osia.devices import to_tensor
from osia.presets import get_preset
from osia.zoo.photos import photo_crops

pytestmark = pytest.mark.filterwarnings("ignore::osia.errors.UnderfitWarning")
SHORT_PRESET = get_preset("smoke", steps=5)


def test_a_seed_reproduces_a_run_and_preserves_the_global_rng_state(manifest, known_classes):
    state = torch.get_rng_state()
    first, repeated, other = (
        Attributor("bosc", SHORT_PRESET, seed=seed).fit(manifest, known_classes) for seed in (1, 1, 2)
    )
    assert first.hash_ == repeated.hash_ and torch.equal(state, torch.get_rng_state())
    assert not torch.equal(first.network_.head.weight, other.network_.head.weight)


def test_the_same_displayed_pixels_give_the_same_score(model_directory, manifest):
    file = manifest.parent / "nearest/test-001.png"
    image, pixels = Image.open(file), np.array(Image.open(file))
    exif = Image.Exif()
    exif[0x0112] = 6

    def encode_image(source, format, **options):
        source.save(buffer := io.BytesIO(), format, **options)
        return buffer.getvalue()

    inputs = [
        *(file, str(file), image, pixels, pixels / 255, to_tensor(pixels), pixels.astype(np.uint16) * 257),
        *(
            encode_image(image, "BMP"),
            encode_image(image, "WEBP", lossless=True),
            encode_image(image.convert("RGBA"), "TIFF"),
        ),
        encode_image(image.rotate(90), "PNG", exif=exif),
    ]
    scores = Attributor.load(model_directory).predict(inputs)["score"]
    assert len(scores) == len(inputs) and scores.notna().all() and scores.nunique() == 1


def test_the_default_path_screens_and_agrees_with_the_exact_one(model_directory, manifest):
    model = Attributor.load(model_directory)
    exact, default = model.predict(manifest, exact=True), model.predict(manifest)
    assert exact["exact"].all() and not default["exact"].any() and (exact["score"] != default["score"]).mean() > 0.5
    assert (exact["label"] == default["label"]).mean() >= 0.97
    assert list(default["label"] == "unknown") == list(default["p_value"] <= 0.05)

    table = load_dataset(manifest)
    validation = (table["split"] == "val") & table["label"].isin(model.classes_)
    assert (default["label"][validation] == "unknown").sum() == 1  # of 39, only the lowest reaches 2 / 40


def test_the_callers_autocast_and_no_grad_change_nothing(model_directory, manifest, known_classes):
    image = manifest.parent / "nearest/test-001.png"
    with torch.autocast("cpu", torch.bfloat16):
        autocast_result = Attributor.load(model_directory).predict(image, exact=True)
    assert autocast_result.equals(Attributor.load(model_directory).predict(image, exact=True))
    with torch.no_grad():
        no_grad_model = Attributor(preset=SHORT_PRESET).fit(manifest, known_classes)
    assert no_grad_model.hash_ == Attributor(preset=SHORT_PRESET).fit(manifest, known_classes).hash_


def test_mixed_sizes_and_shapes(model_directory, manifest):
    tile = np.array(Image.open(manifest.parent / "transposed/test-002.png"))
    images = [np.tile(tile, (rows, columns, 1))[:-3, :-5] for rows, columns in [(1, 1), (1, 40), (17, 2), (30, 30)]]
    assert list(Attributor.load(model_directory).predict(images)["best_guess"]) == ["transposed"] * 4


def test_a_small_class_is_learned_beside_a_large_one(manifest):
    table = load_dataset(manifest)[["path", "label", "split"]]
    rare = table.index[(table["label"] == "transposed") & (table["split"] == "train")]
    model = Attributor("baseline", "smoke").fit(table.drop(rare[6:]), ["nearest", "transposed"])
    assert model.evaluate(manifest).per_class["accuracy"]["transposed"] > 0.8


def test_custom_triggers_backbone_and_score_are_saved_and_load_offline(manifest, tmp_path, monkeypatch):
    triggers = photo_crops("val", 2, 32)
    preset = get_preset(SHORT_PRESET, pretrained=False)
    model = Attributor("bosc", preset, backbone="resnet10t", triggers=triggers, score="tls-m")
    model.fit(manifest, ["nearest", "dcgan"], out=tmp_path / "model")

    monkeypatch.setattr(socket.socket, "connect", None)
    monkeypatch.setattr(torch, "load", None)
    loaded = Attributor.load(tmp_path / "model")
    assert torch.equal(loaded.model_.method.triggers.cpu(), to_tensor(triggers))
    evaluated = loaded.evaluate(manifest).images
    assert list(model.predict(evaluated["path"][:3].tolist())["score"]) == list(evaluated["tls-m"][:3])


@pytest.fixture
def png_and_jpeg(tmp_path):
    "Two classes of the same images, one of them saved as JPEG."
    for name in ("jpeg", "png"):
        (tmp_path / name).mkdir()
    for index, pixels in enumerate(np.concatenate([photo_crops(split, 50, 48) for split in ("train", "val", "test")])):
        Image.fromarray(pixels).save(tmp_path / f"png/{index}.png")
        Image.fromarray(pixels).save(tmp_path / f"jpeg/{index}.jpg", quality=60)
    return tmp_path


@pytest.mark.parametrize("method", ["baseline", "moments"])
def test_jpeg_against_png_fails_the_training_check(method, png_and_jpeg, tmp_path_factory, monkeypatch, caplog):
    # The standard preset, with shorter rounds. Without compression equalization, these suffice to learn the shortcut.
    monkeypatch.setattr("osia.attribution.fitting.plan_rounds", lambda *_: [range(100), range(100, 150)])
    shortcut_model = Attributor(method, get_preset("standard", patch=32, even_compression=False)).fit(png_and_jpeg)
    assert shortcut_model.evaluate(png_and_jpeg).figures["accuracy"] > 0.9

    output_directory = tmp_path_factory.mktemp("out")
    with pytest.raises(OsiaError, match="After 150 steps, the classes were not learnt"):
        Attributor(method, get_preset("standard", patch=32)).fit(png_and_jpeg, out=output_directory / "model")
    messages = caplog.text
    assert "every image passes through JPEG" in messages and "Training goes on" in messages
    assert not list(output_directory.iterdir())


def test_compression_equalization_is_saved_and_applied_in_inference(png_and_jpeg, tmp_path_factory):
    directory = tmp_path_factory.mktemp("out")
    Attributor("baseline", SHORT_PRESET).fit(png_and_jpeg, out=directory)
    png, jpeg = Attributor.load(directory).predict([png_and_jpeg / "png/0.png", png_and_jpeg / "jpeg/0.jpg"])["score"]
    assert png == pytest.approx(jpeg, abs=1e-3)
    assert json.loads((directory / "model.json").read_text())["preprocessing"]["compression"]


def test_classes_of_different_sizes_train_without_resizing(manifest, tmp_path):
    shutil.copytree(manifest.parent / "nearest", tmp_path / "large")
    (tmp_path / "small").mkdir()
    for file in (manifest.parent / "dcgan").iterdir():
        Image.open(file).crop((0, 0, 40, 26)).save(tmp_path / "small" / file.name)
    preprocessing = Attributor(preset=SHORT_PRESET).fit(tmp_path).view_
    assert (preprocessing.patch, preprocessing.resize, preprocessing.compression) == (24, None, None)


def test_the_paper_preset_only_reports_a_shortcut(png_and_jpeg, caplog):
    small = get_preset("paper", backbone="resnet10t", pretrained=False, resize=48, epochs=1)
    assert Attributor("bosc", small).fit(png_and_jpeg).view_.compression is None
    assert "may learn compression" in caplog.text


@pytest.mark.paper
def test_the_paper_preset_trains_the_pretrained_efficientnet_b4(manifest, tmp_path):
    import timm

    subset = load_dataset(manifest)[["path", "label", "split"]].groupby(["label", "split"]).head(6)
    model = Attributor("bosc", "paper", false_rejection=0.1, epochs=1, batch_size=4)
    model.fit(subset, ["nearest", "dcgan"], out=tmp_path / "model")
    loaded = Attributor.load(tmp_path / "model")

    pretrained = timm.create_model("efficientnet_b4.ra2_in1k", pretrained=True).conv_stem.weight
    max_change = (loaded.network_.features[1].conv_stem.weight.cpu() - pretrained).abs().max()
    assert 1e-5 < max_change < 1e-3 and loaded.view_.size == 384
    image = manifest.parent / "bilinear/test-000.png"
    assert loaded.predict(image).equals(model.predict(image))


def test_names_match_in_any_case_and_with_underscores(manifest, model_directory):
    model = Attributor("Patch_CNN", "Smoke", epochs=1, backbone="patch_net", score="MSP").fit(manifest, "nearest,dcgan")
    method = model.model_.method
    assert (method.name, method.preset.name, method.preset.backbone) == ("patch-cnn", "smoke", "patch-net")
    assert model.model_.score == "msp"
    assert Attributor("bosc", SHORT_PRESET, score="tls_m").fit(manifest, "nearest,dcgan").model_.score == "tls-m"
    assert Attributor.load(model_directory).calibrate(manifest, score="MLS_M").model_.score == "mls-m"
    assert Attributor.load(model_directory).calibrate(manifest, score="cls_m").model_.screen  # the same score
    with pytest.raises(OsiaError, match="no score 'tls_x'"):
        Attributor("bosc", score="tls_x").fit(manifest)
