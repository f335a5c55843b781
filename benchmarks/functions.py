"""The public Python names, each on a small and a large input. Writes figures/speed_functions.csv.

Each time is the best of three calls, or one call where that takes over a second.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from harness import write_benchmark_table

import osia
from osia.experiments.runs import Experiment, load_or_train_model
from osia.methods.registry import DEFAULT_METHOD
from osia.networks.network import PATCH_NET, build_network
from osia.zoo.photos import photo_crops

RNG = np.random.default_rng(0)
Case = tuple[str, str, tuple[int, int], Callable[[int], Callable[[], Any]]]  # name, unit, two sizes, size to call


def time_call(call: Callable[[], Any]) -> float:
    times: list[float] = []
    while len(times) < 3 and (len(times) < 2 or min(times) < 1):  # the first call may compile
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def generate_cases() -> Iterator[Case]:
    model, uniform = load_or_train_model(Experiment("T1", DEFAULT_METHOD))[0], RNG.random
    tile = photo_crops("test", 1, 64)[0]
    scanner = osia.SubsetScanner(preset="smoke").fit(photo_crops("train", 200, 64))
    yield (
        "taint",
        "images of 64 px",
        (1, 2_000),
        lambda n: partial(osia.taint, torch.rand(n, 3, 64, 64), torch.rand(3, 64, 64)),
    )
    yield (
        "cls_m, 50 classes",
        "images",
        (1, 10_000),
        lambda n: partial(osia.cls_m, torch.rand(n, 50, 51), torch.zeros(n).long()),
    )
    yield (
        "tls_m, 50 classes",
        "images",
        (1, 10_000),
        lambda n: partial(osia.tls_m, torch.rand(n, 50, 51), torch.zeros(n).long()),
    )
    yield "mls_m, 50 classes", "images", (1, 10_000), lambda n: partial(osia.mls_m, torch.rand(n, 50, 51))
    yield (
        "BoscLoss",
        "images",
        (32, 10_000),
        lambda n: partial(osia.BoscLoss(), torch.rand(n, 6), torch.zeros(n).long()),
    )
    yield "draw_triggers, 64 px", "classes", (2, 200), lambda n: partial(osia.draw_triggers, n, 64)
    network, triggers = build_network(PATCH_NET, 6).eval().requires_grad_(False), osia.draw_triggers(5, 64)
    yield (
        "output_matrix, 5 classes",
        "images of 64 px",
        (1, 200),
        lambda n: partial(osia.output_matrix, network, torch.rand(n, 3, 64, 64), triggers),
    )
    yield "auroc", "scores a side", (100, 10**6), lambda n: partial(osia.auroc, uniform(n), uniform(n))
    yield (
        "au_oscr",
        "scores a side",
        (100, 10**6),
        lambda n: partial(osia.au_oscr, uniform(n), uniform(n) < 0.9, uniform(n)),
    )
    yield (
        "empirical_pvalues, 1,000 and 100 images",
        "nodes",
        (64, 65_536),
        lambda n: partial(osia.empirical_pvalues, uniform((1000, n)), uniform((100, n))),
    )
    yield (
        "scan_individual, 100 images",
        "nodes",
        (64, 65_536),
        lambda n: partial(osia.scan_individual, uniform((100, n))),
    )
    yield "scan_group, 100 images", "nodes", (64, 65_536), lambda n: partial(osia.scan_group, uniform((100, n)))
    yield (
        "Attributor.predict, arrays of 64 px",
        "images",
        (1, 200),
        lambda n: partial(model.predict, photo_crops("test", n, 64)),
    )
    yield (
        "Attributor.predict, one array",
        "pixels a side",
        (512, 4_928),
        lambda n: partial(model.predict, np.tile(tile, (n // 64, n // 64, 1))),
    )
    files, pretrained = (
        osia.load_dataset("t2i-2025")["path"].sample(100, random_state=0).tolist(),
        osia.Attributor.load_pretrained(),
    )
    yield (
        "load_dataset, a data frame",
        "rows",
        (10, 100_000),
        lambda n: partial(osia.load_dataset, pd.DataFrame({"path": np.resize(files, n), "label": "a"})),
    )
    yield "read_provenance", "files of 512 px", (1, 100), lambda n: lambda: list(map(osia.read_provenance, files[:n]))
    yield "inspect_files", "files of 512 px", (1, 30), lambda n: partial(osia.inspect_files, files[:n], pretrained)
    for statistic in (osia.berk_jones, osia.higher_criticism):
        yield (
            statistic.__name__,
            "calls",
            (1, 10_000),
            lambda n, statistic=statistic: lambda: [statistic(20, 100, 0.1) for _ in range(n)],
        )
    for call, smallest in [(model.discover, 10), (scanner.score_samples, 1), (scanner.scan, 1)]:
        yield (
            f"{call.__qualname__}, arrays of 64 px",
            "images",
            (smallest, 200),
            lambda n, call=call: partial(call, photo_crops("test", n, 64)),
        )


if __name__ == "__main__":
    rows = []
    for name, unit, (small, large), create_call in generate_cases():
        times = {"small_ms": 1000 * time_call(create_call(small)), "large_ms": 1000 * time_call(create_call(large))}
        rows.append({"function": name, "unit": unit, "small": small, "large": large, **times})
    write_benchmark_table(rows, "speed_functions")
