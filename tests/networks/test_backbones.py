"""timm's families train and predict, and running out of memory is not mistaken for a wrong input size."""

import pytest
import torch
from torch import nn

from osia import Attributor, OsiaError, SubsetScanner, load_dataset
from osia.activations import activations
from osia.devices import to_tensor
from osia.images.decoding import read_image
from osia.networks.network import Network, check_input_size
from osia.presets import get_preset

pytestmark = pytest.mark.filterwarnings("ignore::osia.errors.UnderfitWarning")

TIMM_BACKBONES = [
    "xcit_nano_12_p16_224",  # these two read a convolution's `weight`
    "edgenext_xx_small",
    "davit_tiny",  # reads its `kernel_size`
    "tf_mobilenetv3_small_minimal_100",  # "same" padding
    "coat_lite_tiny",  # its layers share tensors
    "regnety_002",
    "test_convnext",
    "test_efficientnet",
    "test_nfnet",  # standardized weights
    "test_mambaout",  # channels last
    "test_vit",
]


@pytest.mark.parametrize("backbone", TIMM_BACKBONES)
def test_a_timm_backbone_trains_and_the_engine_matches_the_unfused_network(backbone, manifest):
    table = load_dataset(manifest)[["path", "label", "split"]].groupby(["label", "split"]).head(6)
    preset = get_preset("smoke", backbone=backbone, pretrained=False, steps=2, batch_size=4, patches=2, bfloat16=False)
    model = Attributor("baseline", preset, false_rejection=0.1).fit(table, "nearest,dcgan")

    image = manifest.parent / "nearest/test-000.png"
    patches = to_tensor(model.view_.extract_patches(read_image(image).pixels)[0]).to(model.network_.device)
    with torch.no_grad():
        expected = float(model.network_(patches).mean(dim=0).max())
    tolerance = 1e-2 if patches.is_cuda else 1e-4
    assert model.predict(image)["score"][0] == pytest.approx(expected, rel=tolerance, abs=tolerance)


class FailingLayer(nn.Module):
    def __init__(self, error):
        super().__init__()
        self.error = error

    def forward(self, x):
        raise self.error


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB."),
        RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate 4000000000 bytes."),
    ],
)
def test_out_of_memory_is_not_reported_as_a_wrong_input_size(error, manifest):
    features = nn.Sequential(nn.Conv2d(3, 8, 3), FailingLayer(error))
    with pytest.raises(OsiaError, match="Out of memory on cpu"):
        check_input_size(Network("failing", features, nn.Linear(8, 2)), 32)
    with pytest.raises(OsiaError, match="Out of memory on cpu"):
        activations(features, torch.zeros(1, 3, 32, 32), "1")
    with pytest.raises(OsiaError, match="Out of memory on cpu"):  # only the search for a cue runs the second layer
        SubsetScanner(features, "0").fit(manifest.parent / "nearest")
