"""The device path of the default method, without a GPU."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import pytest
import torch

from osia.devices import HOST
from osia.methods.moments import phases
from osia.methods.moments.phases import compute_batch_moments, compute_phase_moments

DEVICE = torch.device("cpu", 0)  # differs from `HOST`, so it takes the device path
SHAPES = [(64, 64), (64, 200), (136, 136), (200, 200), (300, 420), (420, 420)]


@pytest.fixture(scope="module")
def lumas():
    generator = torch.Generator().manual_seed(0)
    return [255 * torch.rand(shape, generator=generator) for shape in SHAPES * 3]


def test_concurrent_images_of_mixed_sizes_get_their_own_moments(lumas, monkeypatch):
    expected = [vars(compute_phase_moments(luma)) for luma in lumas]
    spy = Mock(wraps=compute_batch_moments)
    monkeypatch.setattr(phases, "compute_batch_moments", spy)
    with ThreadPoolExecutor(len(lumas)) as pool:
        actual = list(pool.map(lambda luma: vars(compute_phase_moments(luma, device=DEVICE)), lumas))
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    assert {call.args[1] for call in spy.call_args_list} == {DEVICE}


def test_the_moments_of_an_image_do_not_depend_on_its_batch():
    generator = torch.Generator().manual_seed(0)
    images = [255 * torch.rand(tile_count, 32, 32, generator=generator) for tile_count in range(2, 20)]
    alone = torch.cat([compute_batch_moments([tiles], DEVICE) for tiles in images])
    torch.testing.assert_close(compute_batch_moments(images, DEVICE), alone, atol=1e-6, rtol=0)


def test_a_batch_needs_no_values_from_its_device():
    "A meta tensor has no values, so a synchronization fails."
    moments = compute_batch_moments([torch.zeros(count, 136, 136) for count in (2, 16, 64)], torch.device("meta"))
    assert moments.is_meta and moments.shape == (3, 129, 528)


def test_the_host_takes_over_if_the_device_is_out_of_memory(lumas, monkeypatch):
    def compute_on_host_only(images, device):
        if device != HOST:
            raise torch.OutOfMemoryError
        return compute_batch_moments(images, device)

    expected = compute_phase_moments(lumas[0])
    monkeypatch.setattr(phases, "compute_batch_moments", compute_on_host_only)
    assert torch.equal(compute_phase_moments(lumas[0], device=DEVICE).periodic, expected.periodic)
