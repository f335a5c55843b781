"""The inference engine with and without torch's private oneDNN operators, on the CPU. Writes figures/speed_fusion.csv.

Both variants fold batch norms and use the same squeeze-and-excitation layers. They differ only in `FusedConvolution`.
Weights are random.
"""

import os
import statistics
import sys
import time
from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import torch
from harness import write_benchmark_table
from torch import Tensor, nn

from osia.devices import configure_malloc, has_bfloat16
from osia.networks.engine import InferenceEngine
from osia.networks.fusion import FusedConvolution
from osia.networks.network import PATCH_NET, Network, build_network

CASES = [(PATCH_NET, 64, 1024), ("efficientnet_b4", 384, 4)]  # backbone, input side in pixels, inputs per call
REPEAT_COUNT = 7  # the variants alternate, and each reports its median


@torch.no_grad()
def build_random_network(backbone: str, images: Tensor) -> Network:
    "Build a network with batch norm statistics from `images`. With the initial ones, deep activations vanish."
    network = build_network(backbone, 6)
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
    network.train()(images)
    return network.eval()


def build_engine(network: Network, size: int, use_private_operators: bool) -> InferenceEngine:
    "Build an engine with or without `FusedConvolution`, on any CPU. Exit if the engine rejected that rewrite."
    with patch("osia.networks.fusion.has_bfloat16", return_value=use_private_operators):
        engine = InferenceEngine(network, size)
    if any(isinstance(module, FusedConvolution) for module in engine.network.modules()) != use_private_operators:
        sys.exit(f"The engine did not apply FusedConvolution to {network.name}. It needs a CPU with AVX2.")
    return engine


def compare_engines(backbone: str, size: int, input_count: int) -> Iterator[dict[str, Any]]:
    "Yield one row per precision, with milliseconds per input after a warm-up call."
    torch.manual_seed(0)
    images = torch.rand(input_count, 3, size, size)
    network = build_random_network(backbone, images[:32])
    engines = {
        "private": build_engine(network, size, use_private_operators=True),
        "public": build_engine(network, size, use_private_operators=False),
    }
    for use_bfloat16 in [False, True] if has_bfloat16(images.device) else [False]:
        logits = {name: engine(input_count, images.__getitem__, use_bfloat16)[1] for name, engine in engines.items()}
        durations = {name: [] for name in engines}
        for _ in range(REPEAT_COUNT):
            for name, engine in engines.items():
                start = time.perf_counter()
                engine(input_count, images.__getitem__, use_bfloat16)
                durations[name].append(1000 * (time.perf_counter() - start) / input_count)
        private_ms, public_ms = statistics.median(durations["private"]), statistics.median(durations["public"])
        yield {
            "backbone": backbone,
            "size": size,
            "precision": "bfloat16" if use_bfloat16 else "float32",
            "private_ms": private_ms,
            "public_ms": public_ms,
            "public_over_private": public_ms / private_ms,
            "slowest_over_fastest": max(max(values) / min(values) for values in durations.values()),
            "largest_difference": f"{(logits['private'] - logits['public']).abs().max():.0e}",
        }


if __name__ == "__main__":
    os.environ["OSIA_DEVICE"] = "cpu"  # for the table's hardware column
    configure_malloc()  # as the command line does
    write_benchmark_table([row for case in CASES for row in compare_engines(*case)], "speed_fusion")
