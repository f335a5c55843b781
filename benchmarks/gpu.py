"""Training and attribution on a CUDA device, beside their plain forms. Writes figures/speed_gpu.csv.

Each step runs in a subprocess and is cached, so a stopped run resumes. Rates are images per second after a warm-up,
with decoding.
"""

import json
import os
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from fastai.callback.channelslast import ChannelsLast
from fastai.callback.core import Callback
from fastai.callback.fp16 import MixedPrecision
from fastai.callback.progress import ProgressCallback
from fastai.data.core import DataLoaders
from fastai.data.load import DataLoader
from fastai.learner import Learner
from harness import T1_KNOWN_CLASSES, WORK_DIRECTORY, ensure_trained_model, run_python, write_benchmark_table
from inference import predict_with_plain_loop
from PIL import Image
from torchvision.transforms import Normalize

from osia import Attributor, load_dataset
from osia.devices import seed_context, to_tensor
from osia.images.operations import apply_operation
from osia.images.preprocessing import Preprocessing
from osia.methods.bosc.method import Bosc
from osia.methods.training_check import TrainingCheck
from osia.presets import PRESETS, get_preset
from osia.training.batches import open_patch_cache
from osia.training.callbacks import BoscLoss, Tainting
from osia.training.loop import train_network

PRESET, CLASSES = PRESETS["paper"], T1_KNOWN_CLASSES.split(",")
PREPROCESSING = Preprocessing(PRESET.patch, PRESET.patches, PRESET.resize)
WARM_UP_STEPS, TIMED_STEPS = 50, 100
STEP_COUNT = WARM_UP_STEPS + TIMED_STEPS
REPEAT_COUNT = 3  # attribution keeps the median
SAMPLE_INTERVAL = 0.05  # seconds between readings of the device's utilization


class StepTimer(Callback):
    "Measures the steps after the warm-up: images per second, and the share of time in which a kernel runs."

    order = 200

    def before_fit(self) -> None:
        self.fit_start, self.samples, self.stopped = time.perf_counter(), [], threading.Event()

    def sample_utilization(self) -> None:
        while not self.stopped.wait(SAMPLE_INTERVAL):
            self.samples.append(torch.cuda.utilization() / 100)

    def after_batch(self) -> None:
        if self.learn.iter + 1 == WARM_UP_STEPS:
            torch.cuda.synchronize()
            self.start = time.perf_counter()
            threading.Thread(target=self.sample_utilization, daemon=True).start()
        elif self.learn.iter + 1 == STEP_COUNT:
            torch.cuda.synchronize()
            self.stopped.set()
            self.measurements = {
                "per_second": TIMED_STEPS * PRESET.batch_size / (time.perf_counter() - self.start),
                "device_busy": statistics.mean(self.samples),
                "warm_up_seconds": self.start - self.fit_start,
            }


def list_training_files() -> dict[str, list[str]]:
    table = load_dataset("t2i-2025").query("split == 'train'")
    return {label: list(table["path"][table["label"] == label]) for label in CLASSES}


def list_attribution_files() -> list[str]:
    return load_dataset("t2i-2025")["path"].sample(frac=1, random_state=0).tolist()


class AugmentedImages:
    "Class-balanced images, each decoded, resized, flipped and compressed by Pillow in a loader process."

    def __init__(self) -> None:
        self.files = list(list_training_files().values())

    def __len__(self) -> int:
        return STEP_COUNT * PRESET.batch_size

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        rng, label = np.random.default_rng(index), index % len(self.files)
        image = Image.open(rng.choice(self.files[label])).convert("RGB")
        pixels = np.asarray(image.resize((PREPROCESSING.size, PREPROCESSING.size), Image.Resampling.BILINEAR))
        if rng.random() < PRESET.flip:
            pixels = pixels[:, ::-1]
        if rng.random() < PRESET.jpeg:
            pixels = apply_operation(pixels, "jpeg", rng.integers(70, 101))
        return to_tensor(pixels).contiguous(), label


def time_fastai_training(tuned: bool) -> dict[str, float]:
    "Time fastai's own loader and optimizer, with a worker for each core; `tuned` adds bfloat16 and channels last."
    method, timer = Bosc(len(CLASSES), PREPROCESSING.size, PRESET), StepTimer()
    method.initialize_buffers(seed=0)
    body = timm.create_model(PRESET.backbone, pretrained=True, num_classes=method.outputs)
    network = torch.nn.Sequential(Normalize(body.pretrained_cfg["mean"], body.pretrained_cfg["std"]), body)
    loader = DataLoader(AugmentedImages(), PRESET.batch_size, num_workers=os.cpu_count(), pin_memory=True)
    loaders = DataLoaders(loader, DataLoader([], bs=1), device=torch.device("cuda"))
    callbacks = [Tainting(method.triggers.cuda()), timer]
    if tuned:
        callbacks += [MixedPrecision("bf16"), ChannelsLast()]
    learner = Learner(loaders, network, BoscLoss(), lr=PRESET.learning_rate, cbs=callbacks)
    with learner.remove_cb(ProgressCallback).no_logging():
        learner.fit(1)
    return timer.measurements


def time_osia_training() -> dict[str, float]:
    timer = StepTimer()

    class TimedBosc(Bosc):
        def callbacks(self) -> list[Any]:
            return [*super().callbacks(), timer]

    method = TimedBosc(len(CLASSES), PREPROCESSING.size, PRESET)
    method.initialize_buffers(seed=0)
    examples = open_patch_cache(list_training_files(), PREPROCESSING, STEP_COUNT * PRESET.batch_size, seed=0)
    with seed_context(0), examples as patch_cache, tempfile.TemporaryDirectory() as directory:
        network, checkpoint_file = method.cuda().network(pretrained=True).cuda(), Path(directory, "checkpoint")
        train_network(
            network, method, patch_cache, [range(STEP_COUNT)], lambda: TrainingCheck(2, 1, 1), 0, checkpoint_file
        )
    return timer.measurements


def time_attribution(attribute: Callable[[list[str]], Any], files: list[str]) -> tuple[float, Any]:
    "Return the median images per second of `attribute` on `files`, and its result."
    attribute(files[:32])
    durations = []
    for _ in range(REPEAT_COUNT):
        start = time.perf_counter()
        result = attribute(files)
        durations.append(time.perf_counter() - start)
    return len(files) / statistics.median(durations), result


def compare_training() -> list[dict[str, Any]]:
    paths = {
        "plain fastai": partial(time_fastai_training, tuned=False),
        "tuned fastai": partial(time_fastai_training, tuned=True),
        "osia": time_osia_training,
    }
    return [{"path": path} | time_path() for path, time_path in paths.items()]


def compare_bosc_inference() -> list[dict[str, Any]]:
    "The plain loop takes as long for any image, so it gets only the first 32 files."
    preset = get_preset(PRESET, steps=STEP_COUNT)
    model = Attributor.load(ensure_trained_model("T1-b4", "t2i-2025", T1_KNOWN_CLASSES, method="bosc", preset=preset))
    files = list_attribution_files()[:448]
    plain_rate, plain_scores = time_attribution(partial(predict_with_plain_loop, model), files[:32])
    exact_rate, exact = time_attribution(partial(model.predict, exact=True), files)
    default_rate, default = time_attribution(model.predict, files)
    difference = (exact["score"][:32] - plain_scores).abs().max()
    return [
        {"path": "the paper's loop", "per_second": plain_rate},
        {"path": "osia, exact", "per_second": exact_rate, "largest_difference": f"{difference:.0e}"},
        {
            "path": "osia, default",
            "per_second": default_rate,
            "same_label": (exact["label"] == default["label"]).mean(),
        },
    ]


def time_default_method(file_count: int) -> dict[str, Any]:
    model = Attributor.load(ensure_trained_model("T1-moments", "t2i-2025", T1_KNOWN_CLASSES))
    rate, table = time_attribution(model.predict, list_attribution_files()[:file_count])
    return {"per_second": rate, "scores": table["score"].tolist(), "labels": table["label"].tolist()}


def compare_default_method() -> list[dict[str, Any]]:
    "The reference is the same model on two cores of the same machine."
    on_gpu = time_default_method(file_count=1056)
    on_cpu = json.loads(run_python(__file__, "two-cores", OSIA_DEVICE="cpu", OMP_NUM_THREADS="2").output)
    count = len(on_cpu["scores"])
    difference = np.abs(np.subtract(on_gpu["scores"][:count], on_cpu["scores"])).max()
    agreement = {
        "largest_difference": f"{difference:.0e}",
        "same_label": np.mean(np.equal(on_gpu["labels"][:count], on_cpu["labels"])),
    }
    return [
        {"path": "two cores", "per_second": on_cpu["per_second"]},
        {"path": "GPU", "per_second": on_gpu["per_second"]} | agreement,
    ]


STEPS = {"training": compare_training, "BOSC inference": compare_bosc_inference, "moments": compare_default_method}


def run_step(name: str) -> list[dict[str, Any]]:
    "Return the rows of a step, with each rate's ratio to that of the first row."
    cache_file = WORK_DIRECTORY / f"gpu-{name}.json"
    if not cache_file.exists():
        cache_file.write_text(run_python(__file__, name).output.splitlines()[-1])
    rows = json.loads(cache_file.read_text())
    return [{"job": name, "ratio": row["per_second"] / rows[0]["per_second"]} | row for row in rows]


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["two-cores"]:
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
            print(json.dumps(time_default_method(file_count=96)))
        case [name]:
            print(json.dumps(STEPS[name]()))
        case _:
            write_benchmark_table([row for name in STEPS for row in run_step(name)], "speed_gpu")
            for name in STEPS:
                (WORK_DIRECTORY / f"gpu-{name}.json").unlink()
