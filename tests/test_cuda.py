"""The GPU's paths. Skipped without one."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch

from osia import Attributor, SubsetScanner, load_dataset
from osia.detection.on_device import DeviceBackground
from osia.devices import HOST, to_tensor
from osia.methods.moments.phases import compute_batch_moments
from osia.methods.moments.released.statistics import compute_moments
from osia.methods.registry import METHODS
from osia.presets import get_preset
from osia.scan.pvalues import Background
from osia.training.augmentation import compress_jpeg
from osia.training.batches import PatchCache
from osia.training.graphs import capture_network
from osia.zoo.photos import photo_crops

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA"),
    pytest.mark.filterwarnings("ignore::osia.errors.UnderfitWarning"),
]
CUDA = torch.device("cuda")


@pytest.fixture(autouse=True)
def use_cuda(monkeypatch):
    monkeypatch.setenv("OSIA_DEVICE", "cuda")


def test_a_model_trained_on_the_gpu_gives_the_same_scores_on_the_cpu(manifest, known_classes, tmp_path, monkeypatch):
    model = Attributor("bosc", "smoke", epochs=70, micro_batch=16).fit(manifest, known_classes, out=tmp_path / "model")
    assert model.network_.head.weight.is_cuda and model.check_.fault is None
    exact, default = model.predict(manifest, exact=True), model.predict(manifest)
    assert (exact["label"] == default["label"]).mean() > 0.97

    monkeypatch.setenv("OSIA_DEVICE", "cpu")
    on_cpu = Attributor.load(tmp_path / "model").predict(manifest, exact=True)
    assert list(on_cpu["score"]) == pytest.approx(list(exact["score"]), abs=0.05)  # convolutions use TF32


@pytest.mark.parametrize("method", [name for name in METHODS if name != "probe"])  # probe downloads its network
def test_every_method_trains_on_the_gpu_and_scores_as_on_the_cpu(
    method, manifest, known_classes, tmp_path, monkeypatch
):
    model = Attributor(method, "smoke", epochs=4).fit(manifest, known_classes, out=tmp_path / "model")
    files = load_dataset(manifest)["path"].tolist()[::7]
    on_gpu = model.predict(files, exact=True)["score"]
    assert model.network_.device.type == "cuda" and on_gpu.std() > 0

    monkeypatch.setenv("OSIA_DEVICE", "cpu")
    on_cpu = Attributor.load(tmp_path / "model").predict(files, exact=True)["score"]
    assert (on_cpu - on_gpu).abs().median() < 0.05 * on_gpu.std()


def test_the_scorer_of_the_default_method_stays_on_the_host(manifest, known_classes):
    model = Attributor(preset="smoke", epochs=4).fit(manifest, known_classes)
    assert model.network_.device.type == "cuda"
    assert {buffer.device.type for buffer in model.model_.method.buffers()} == {"cpu"}


def test_the_default_without_a_network_gives_the_same_rows_on_both_devices(manifest, known_classes, monkeypatch):
    monkeypatch.setattr("osia.devices.MIN_OFFLOAD_IMAGE_COUNT", 1)
    spy = Mock(wraps=compute_batch_moments)
    monkeypatch.setattr("osia.methods.moments.phases.compute_batch_moments", spy)
    with_gpu = Attributor().fit(manifest, known_classes)
    table = with_gpu.predict(manifest.parent / "nearest")
    assert with_gpu.model_.network is None and {call.args[1].type for call in spy.call_args_list} == {"cuda"}
    monkeypatch.setenv("OSIA_DEVICE", "cpu")
    expected = Attributor().fit(manifest, known_classes).predict(manifest.parent / "nearest")
    assert list(table["score"]) == pytest.approx(list(expected["score"]), abs=0.05, nan_ok=True)
    columns = ["path", "label", "best_guess", "error"]
    assert table[columns].equals(expected[columns])


def test_batched_moments_match_the_host_and_do_not_depend_on_the_batch():
    images = [255 * torch.rand(tile_count, 136, 136) for tile_count in range(2, 20)]
    together = compute_batch_moments(images, CUDA)
    assert torch.equal(together, torch.cat([compute_batch_moments([tiles], CUDA) for tiles in images]))
    torch.testing.assert_close(together.cpu(), compute_batch_moments(images, HOST), atol=1e-3, rtol=0)


def test_a_score_does_not_depend_on_the_other_images(manifest, known_classes, monkeypatch):
    monkeypatch.setattr("osia.devices.MIN_OFFLOAD_IMAGE_COUNT", 1)
    model = Attributor(preset="smoke", epochs=4).fit(manifest, known_classes)
    images = [photo[:, : 32 + index % 3 * 16] for index, photo in enumerate(photo_crops("test", 100, 64))]
    together = model.predict(images)["score"]
    alone = [model.predict([image])["score"].item() for image in images[::9]]
    assert alone == pytest.approx(list(together[::9]), abs=1e-6, nan_ok=True)


@pytest.mark.parametrize("backbone", ["patch-net", "efficientnet_b0", "resnet10t"])
def test_a_cuda_graph_trains_the_same_weights_as_eager_mode(backbone, manifest, known_classes, monkeypatch):
    preset = get_preset("paper", backbone=backbone, pretrained=False, resize=64, steps=12)
    capture = Mock(wraps=capture_network)
    monkeypatch.setattr("osia.training.loop.capture_network", capture)
    with_graph = Attributor("bosc", preset).fit(manifest, known_classes).network_.state_dict()
    monkeypatch.setattr("osia.training.loop.is_capturable", lambda method: False)
    eager = Attributor("bosc", preset).fit(manifest, known_classes).network_.state_dict()
    assert capture.call_count == 1
    torch.testing.assert_close(with_graph, eager, rtol=0, atol=0)


def test_released_moments_and_jpeg_match_the_cpu():
    photos = torch.from_numpy(photo_crops("train", 32, 64))
    patches = photos.unflatten(0, (4, 8))
    torch.testing.assert_close(compute_moments(patches.cuda()), compute_moments(patches), rtol=0, atol=2e-3)

    images, qualities = to_tensor(photos), torch.arange(69, 101)
    difference = compress_jpeg(images.cuda(), qualities.cuda()).cpu() - compress_jpeg(images, qualities)
    assert 255 * difference.abs().mean() < 0.2


def test_the_patch_cache_moves_to_the_device_only_if_it_fits(monkeypatch):
    photos = photo_crops("train", 300, 16)
    patch_cache = PatchCache([np.arange(100), np.arange(100, 300)], photos.__getitem__)
    assert np.array_equal(patch_cache.to(CUDA).device_examples.cpu(), photos)
    monkeypatch.setattr("torch.cuda.mem_get_info", lambda device: (photos.nbytes, 0))
    assert patch_cache.to(CUDA).device_examples is None


@pytest.mark.parametrize("tail", ["upper", "lower", "two-sided"])
def test_pvalues_match_the_cpu(tail):
    background, queries = np.random.default_rng(0).integers(20, size=(2, 50, 30)).astype(np.float32)
    actual = DeviceBackground([background], 50, CUDA).compute_pvalues(queries, tail)
    np.testing.assert_allclose(actual, Background([background], 50).compute_pvalues(queries, tail))


def test_a_scanner_fitted_on_the_gpu_gives_the_same_scores_on_the_cpu(model_directory, tmp_path, monkeypatch):
    real, suspects = photo_crops("train", 80, 64), photo_crops("test", 20, 64)
    SubsetScanner(model_directory).fit(real).save(tmp_path / "scanner")
    on_gpu = SubsetScanner.load(tmp_path / "scanner").score_samples(suspects)
    monkeypatch.setenv("OSIA_DEVICE", "cpu")
    on_cpu = SubsetScanner.load(tmp_path / "scanner").score_samples(suspects)
    assert np.corrcoef(on_cpu, on_gpu)[0, 1] > 0.99
