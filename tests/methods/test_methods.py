"""The contract of every attribution method."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from osia import Attributor, OsiaError, SubsetScanner, auroc, load_dataset
from osia.methods.base import Step
from osia.methods.post_hoc import POST_HOC_SCORES
from osia.methods.registry import METHODS, get_method
from osia.presets import PRESETS, get_preset
from osia.training import loop
from osia.zoo.photos import photo_crops

pytestmark = pytest.mark.filterwarnings("ignore::osia.errors.UnderfitWarning")


@pytest.fixture(scope="module")
def blended_images(manifest, known_classes):
    "Images of no known class: each is the mean of one test image of every known class."
    table = load_dataset(manifest).query("split == 'test'")
    stacks = [
        [np.array(Image.open(file)) for file in table["source"][table["label"] == name]] for name in known_classes
    ]
    return list(np.mean(stacks, axis=0).round().astype(np.uint8))


@pytest.mark.parametrize("method", METHODS)
def test_a_method_trains_reloads_and_scores_known_images_higher(
    method, manifest, known_classes, blended_images, tmp_path
):
    model = Attributor(method, "smoke").fit(manifest, known_classes, out=tmp_path / "model")
    test_rows = load_dataset(manifest).query("split == 'test' and label in @known_classes")
    images = [*test_rows["source"], *blended_images]
    before, after = model.predict(images, exact=True), Attributor.load(tmp_path / "model").predict(images, exact=True)
    pd.testing.assert_frame_equal(before, after, check_exact=True)
    assert (before["best_guess"][: len(test_rows)] == test_rows["label"].to_numpy()).mean() >= 0.9
    assert auroc(before["score"][: len(test_rows)], before["score"][len(test_rows) :]) >= 0.7
    assert model.predict(images[3:4], exact=True)["score"][0] == before["score"][3]

    metrics = model.evaluate(manifest, post_hoc=True).per_score
    assert list(metrics.index) == [*get_method(method).score_names, *POST_HOC_SCORES] and metrics.notna().all(axis=None)
    assert "<html" in model.report(images[:2]).html


@pytest.mark.parametrize("method", ["arpl", "akpf", "pcssr", "res50vit", "pose", "patch-cnn"])
def test_the_paper_preset_gives_finite_gradients_and_a_decaying_learning_rate(method):
    method_type = get_method(method)
    preset = method_type.adapt_preset(PRESETS["paper"])
    assert preset.backbone != PRESETS["paper"].backbone
    instance = method_type(2, 64, preset)
    network = instance.network()
    step = Step(torch.rand(4, 3, 64, 64), (torch.arange(4) // 2,), progress=0.507, helpers=instance.helpers(network))
    instance.objective(network, step).backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())
    assert (
        instance.compute_paper_learning_rate(0, 1000)
        == preset.learning_rate
        > instance.compute_paper_learning_rate(999, 1000)
    )


def test_a_run_with_a_gan_resumes_to_the_same_weights(manifest, known_classes, tmp_path, monkeypatch):
    def train_model(name):
        return Attributor("akpf", get_preset("smoke", steps=80)).fit(manifest, known_classes, out=tmp_path / name)

    def save_and_stop(checkpoint, step):
        if step == 43:  # within an adversarial pass
            checkpoint.save(step)
            raise KeyboardInterrupt

    uninterrupted = train_model("uninterrupted")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop.Checkpoint, "save_if_due", save_and_stop)
        train_model("resumed")
    assert list(tmp_path.glob("resumed.checkpoint-*")) and train_model("resumed").hash_ == uninterrupted.hash_


def test_masks_reach_res50vit_and_no_other_method(manifest, known_classes, tmp_path, monkeypatch):
    table = load_dataset(manifest).query("label in @known_classes")
    rows = table[["source", "label", "split"]].rename(columns={"source": "path"})
    rows.assign(mask=np.where(rows["label"] == known_classes[0], "white.png", "")).to_csv(
        tmp_path / "list.csv", index=False
    )
    preset = replace(get_preset("smoke", steps=2), flip=0.5, jpeg=0.5)

    Attributor("baseline", preset).fit(tmp_path / "list.csv", known_classes)
    with pytest.raises(OsiaError, match=re.escape(f"mask {tmp_path / 'white.png'}: no such file")):
        Attributor("res50vit", preset).fit(tmp_path / "list.csv", known_classes)

    Image.new("1", (8, 8), 1).save(tmp_path / "white.png")
    calls = []
    monkeypatch.setattr(
        "osia.methods.rivals.res50vit.compute_multitask_loss",
        lambda logits, y, _, masks: calls.append((y, masks)) or logits.sum(),
    )
    Attributor("res50vit", preset).fit(tmp_path / "list.csv", known_classes)
    assert len(calls) == 2 and all(torch.equal(masks.mean(dim=(1, 2, 3)), (y == 0).float()) for y, masks in calls)


def test_a_post_hoc_score_becomes_the_calibrated_score(run_osia, manifest, known_classes, tmp_path):
    model = tmp_path / "model"
    options = "--known", ",".join(known_classes), "--preset", "smoke", "--method", "baseline", "--score", "knn"
    assert run_osia("train", manifest, "--out", model, *options).status == 0
    auroc_by_score = Attributor.load(model).evaluate(manifest, post_hoc=True).per_score["auroc"]
    assert run_osia("calibrate", model, manifest, "--score", "mahalanobis").status == 0
    assert Attributor.load(model).evaluate(manifest).figures["auroc"] == auroc_by_score["mahalanobis"]
    assert auroc_by_score.index[0] == "knn" and auroc_by_score["mahalanobis"] > 0.8
    run_osia("calibrate", model, manifest, "--score", "cls-m").assert_error("no score 'cls-m'", "vim")


def test_a_rivals_backbone_can_be_scanned_and_saved(manifest, known_classes, tmp_path):
    model = Attributor("arpl", get_preset("smoke", steps=2)).fit(manifest, known_classes)
    photos = photo_crops("train", 110, 64)
    scanner = SubsetScanner(model).fit(list(photos[:100]))
    scanner.save(tmp_path / "scanner")
    reloaded_scores = SubsetScanner.load(tmp_path / "scanner").score_samples(list(photos[100:]))
    assert np.allclose(scanner.score_samples(list(photos[100:])), reloaded_scores)
