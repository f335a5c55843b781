"""Pretrained weights come from safetensors files, local or downloaded, and nothing is unpickled."""

import pickle
import socket
from dataclasses import replace
from types import SimpleNamespace

import huggingface_hub
import pytest
import timm
import torch
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError
from safetensors.torch import save_file
from torchvision.models import squeezenet1_1

from osia import Attributor, OsiaError, SubsetScanner
from osia.detection.classifiers import FakeClassifier
from osia.methods.registry import METHODS, get_method
from osia.networks.network import build_network
from osia.presets import get_preset
from osia.utils.files import compute_file_sha256

pytestmark = pytest.mark.filterwarnings("ignore::osia.errors.UnderfitWarning")
BACKBONE, CLASSES = "test_resnet", "nearest,dcgan"
PRESET = get_preset("smoke", steps=2, backbone=BACKBONE)


@pytest.fixture(autouse=True)
def forbid_pickle_and_network(monkeypatch):
    def fail_test(*arguments, **_):
        pytest.fail(f"Unpickling or connecting, with {arguments}")  # not an `Exception`, so no handler hides it

    # numba indexes the machine code that it compiled from osia's source with pickle, in `__pycache__`.
    monkeypatch.setattr("numba.core.caching.pickle", SimpleNamespace(**vars(pickle)))
    for module, name in [(torch, "load"), (pickle, "load"), (pickle, "loads"), (socket, "getaddrinfo")]:
        monkeypatch.setattr(module, name, fail_test)
    monkeypatch.setattr(socket.socket, "connect", fail_test)


def write_weights(path, name=BACKBONE, **options):
    network = timm.create_model(name, **options)
    save_file(network.state_dict(), path)
    return network


def mock_hub(monkeypatch, download):
    "Replace the hub's download function, also where timm has imported it."
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr("timm.models._hub.hf_hub_download", download)


def test_training_starts_from_a_local_file_whose_hash_keys_the_checkpoint(manifest, tmp_path, monkeypatch):
    checkpoint_names = set()
    monkeypatch.setattr(
        "osia.training.checkpoints.Checkpoint.restore", lambda self: checkpoint_names.add(self.path) or 0
    )
    path = tmp_path / "weights"  # timm would unpickle a file without the suffix .safetensors
    for _ in range(2):
        source = write_weights(path)
        model = Attributor("baseline", replace(PRESET, learning_rate=1e-6), weights=str(path)).fit(manifest, CLASSES)
        trained = model.network_.features[1].conv1[0].weight.cpu()
        torch.testing.assert_close(trained, source.conv1[0].weight, atol=1e-4, rtol=0)
        assert model.model_.training["weights_sha256"] == compute_file_sha256(path)
    assert len(checkpoint_names) == 2


@pytest.mark.parametrize("method", METHODS)
def test_every_method_takes_local_weights(method, tmp_path):
    name = "test_vit" if method == "probe" else BACKBONE
    expected = list(write_weights(tmp_path / "weights.safetensors", name).parameters())[2]
    network = get_method(method)(2, 64, replace(PRESET, backbone=name)).network(tmp_path / "weights.safetensors")
    assert any(parameter.equal(expected) for parameter in network.parameters())


@pytest.mark.parametrize("class_count", [0, 7, 1000])
def test_the_file_may_have_any_classification_head(tmp_path, class_count):
    source = write_weights(tmp_path / "weights.safetensors", num_classes=class_count)
    network = build_network(BACKBONE, 2, tmp_path / "weights.safetensors")
    assert network.features[1].conv1[0].weight.equal(source.conv1[0].weight)


@pytest.mark.parametrize(("saved_name", "name"), [("resnet18", "resnet34"), ("resnet34", "resnet18")])
def test_weights_of_another_architecture_are_rejected(tmp_path, saved_name, name):
    write_weights(tmp_path / "weights.safetensors", saved_name)
    with pytest.raises(OsiaError, match=f"does not match the backbone {name}"):
        build_network(name, 2, tmp_path / "weights.safetensors")


def test_unusable_weights_are_rejected_with_the_cause(manifest, tmp_path):
    torch.save(write_weights(tmp_path / "valid").state_dict(), tmp_path / "pickled.safetensors")
    save_file({}, tmp_path / "empty")
    for name, backbone, message in [
        ("pickled.safetensors", BACKBONE, r"never unpickles.*safetensors\.torch\.save_file"),
        ("missing", BACKBONE, "does not exist"),
        ("empty", BACKBONE, "holds no tensors"),
        ("valid", "patch-net", "needs a timm backbone"),
    ]:
        with pytest.raises(OsiaError, match=message):
            Attributor("baseline", PRESET, backbone=backbone, weights=tmp_path / name).fit(manifest, CLASSES)


@pytest.mark.parametrize("create", [lambda name: build_network(name, 2, True), FakeClassifier])
def test_weights_that_are_published_only_as_a_pickle_are_rejected(create, tmp_path, monkeypatch):
    def download_only_bin(repo_id, filename, **_):
        if filename != "pytorch_model.bin":
            raise EntryNotFoundError(filename)
        torch.save({}, tmp_path / filename)
        return str(tmp_path / filename)

    mock_hub(monkeypatch, download_only_bin)
    url_only = next(name for name in timm.list_pretrained() if not timm.get_pretrained_cfg(name).hf_hub_id)
    for name in (BACKBONE, url_only):
        with pytest.raises(OsiaError, match="publishes no safetensors weights"):
            create(name)


def test_a_failed_download_names_the_offline_option(monkeypatch):
    def download_offline(*_, **__):
        raise LocalEntryNotFoundError("No connection.")

    mock_hub(monkeypatch, download_offline)
    with pytest.raises(OsiaError, match=r"Cannot download timm/test_resnet.*No connection.*--weights"):
        build_network(BACKBONE, 2, True)


def test_squeezenet_takes_only_a_converted_file(tmp_path):
    with pytest.raises(OsiaError, match="never unpickles"):
        FakeClassifier("squeezenet")
    source = squeezenet1_1()
    save_file(source.state_dict(), tmp_path / "weights.safetensors")
    classifier = FakeClassifier("squeezenet", tmp_path / "weights.safetensors")
    assert classifier.body.features[0].weight.equal(source.features[0].weight)


def test_saved_scores_survive_a_change_of_timms_mean_and_std(manifest, tmp_path, monkeypatch):
    write_weights(tmp_path / "model.safetensors")
    mock_hub(monkeypatch, lambda *_, **__: str(tmp_path / "model.safetensors"))
    images = sorted((manifest.parent / "dcgan").iterdir())[:3]
    estimators = {"model": Attributor("baseline", PRESET).fit(manifest, CLASSES)}
    for name, network in [("timm_scanner", BACKBONE), ("model_scanner", estimators["model"])]:
        estimators[name] = SubsetScanner(network).fit(manifest.parent / "nearest")
    for name, estimator in estimators.items():
        estimator.save(tmp_path / name)

    config = timm.models._registry._model_pretrained_cfgs[BACKBONE]
    monkeypatch.setattr(config, "mean", (0.1, 0.2, 0.3))
    monkeypatch.setattr(config, "std", (0.9, 0.8, 0.7))
    assert timm.create_model(BACKBONE).pretrained_cfg["std"] == (0.9, 0.8, 0.7)
    for name, estimator in estimators.items():
        scores = type(estimator).load(tmp_path / name).predict(images)["score"]
        assert scores.tolist() == estimator.predict(images)["score"].tolist()


def test_add_class_starts_from_the_same_local_file(manifest, tmp_path):
    write_weights(path := tmp_path / "weights.safetensors")
    model = Attributor("baseline", PRESET, weights=path).fit(manifest, CLASSES)
    extended = model.add_class(manifest, "shuffle", manifest.parent / "shuffle")
    assert extended.model_.training["weights_sha256"] == compute_file_sha256(path)
