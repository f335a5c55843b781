"""Discriminators with the architectures that the paper scans, passed as custom modules."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from torch import nn

from osia import SubsetScanner
from osia.activations import activations
from osia.devices import seed_context


class MinibatchDeviation(nn.Module):
    "PGGAN's extra channel: the standard deviation within each group of four images."

    def forward(self, x):
        std = x.view(-1, min(4, len(x)), *x.shape[1:]).var(1, correction=0).add(1e-8).sqrt().mean((1, 2, 3))
        return torch.cat([x, std.repeat_interleave(min(4, len(x))).view(-1, 1, 1, 1).expand_as(x[:, :1])], dim=1)


class PGGAN(nn.Module):
    def __init__(self):
        super().__init__()
        self.fromRGB = nn.Conv2d(3, 8, 1)
        self.leaky = nn.LeakyReLU(0.2)
        self.deviation = MinibatchDeviation()
        self.scaleLayers = nn.ModuleList(nn.ModuleList(nn.Conv2d(8, 8, 3, padding=1) for _ in "ab") for _ in range(3))
        self.groupScaleZero = nn.ModuleList([nn.Conv2d(9, 8, 3, padding=1), nn.Linear(8 * 16, 32)])
        self.decisionLayer = nn.Linear(32, 1)

    def forward(self, x):
        x = self.leaky(self.fromRGB(x))
        for first, second in self.scaleLayers:
            x = nn.functional.avg_pool2d(self.leaky(second(self.leaky(first(x)))), 2)
        x = self.leaky(self.groupScaleZero[0](self.deviation(x)))
        return self.decisionLayer(self.leaky(self.groupScaleZero[1](x.view(len(x), -1))))


class StarGAN(nn.Module):
    "Two heads, returned as a tuple."

    def __init__(self):
        super().__init__()
        stages = [(nn.Conv2d(a, b, 4, 2, 1), nn.LeakyReLU(0.01)) for a, b in pairwise((3, 8, 16, 32))]
        self.main = nn.Sequential(*(layer for stage in stages for layer in stage))
        self.conv1, self.conv2 = nn.Conv2d(32, 1, 3, padding=1, bias=False), nn.Conv2d(32, 5, 4, bias=False)

    def forward(self, x):
        features = self.main(x)
        return self.conv1(features), self.conv2(features).view(len(x), 5)


class CycleGAN(nn.Module):
    "A PatchGAN, with instance norm and activations in place."

    def __init__(self):
        super().__init__()
        first = nn.Conv2d(3, 8, 4, 2, 1), nn.LeakyReLU(0.2, True)
        second = nn.Conv2d(8, 16, 4, 2, 1), nn.InstanceNorm2d(16), nn.LeakyReLU(0.2, True)
        self.model = nn.Sequential(*first, *second, nn.Conv2d(16, 1, 4, 1, 1))

    def forward(self, x):
        return self.model(x)


CASES = [
    (PGGAN, "scaleLayers.1.0"),
    (PGGAN, "groupScaleZero.0"),
    (PGGAN, "groupScaleZero.1"),
    (StarGAN, "main.2"),
    (CycleGAN, "model.3"),
    (CycleGAN, ["model.0", "model.4"]),
]


def build_seeded(architecture):
    with seed_context(0):
        return architecture()


@pytest.mark.parametrize("architecture, layer", [*CASES, (PGGAN, "decisionLayer")])
def test_activations_do_not_depend_on_the_batch(architecture, layer):
    network, images = build_seeded(architecture), torch.rand(7, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    batched = activations(network, images, layer, batch_size=5)
    np.testing.assert_allclose(batched, activations(network, images.flip(0), layer, batch_size=2)[::-1], atol=1e-5)
    assert batched.std(0).max() > 0


@pytest.mark.parametrize("nodes", ["map", None])
@pytest.mark.parametrize("architecture, layer", [*CASES, (PGGAN, None), (StarGAN, None), (CycleGAN, None)])
def test_discriminator_detects_injected_pattern(architecture, layer, nodes):
    images = np.random.default_rng(0).integers(60, 140, (100, 32, 32, 3), np.uint8)
    images[80:88, 4:28:2, 4:28:2, 0] += 110
    scanner = SubsetScanner(build_seeded(architecture), layer, nodes, mean=[0.5], std=[0.5], permutations=99).fit(
        images[:80]
    )
    result = scanner.scan(images[80:])
    assert result.verdict == "alarm" and result.rows.tolist() == list(range(8))
