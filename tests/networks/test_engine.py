"""Inference with one input per thread, in bfloat16 where the CPU has it."""

from concurrent.futures import ThreadPoolExecutor

import torch

from osia.networks.engine import InferenceEngine
from osia.networks.network import build_network


def test_parallel_inference_preserves_order_and_thread_count():
    torch.manual_seed(0)
    inference_engine = InferenceEngine(build_network("patch-net", 3), 32)
    inference_engine.batch_size = 1
    x = torch.rand(9, 3, 32, 32) * torch.linspace(0, 1, 9)[:, None, None, None]
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        batched = inference_engine(9, x.__getitem__, use_bfloat16=True)[0]
        individual = torch.cat([inference_engine(1, x[index:].__getitem__, use_bfloat16=True)[0] for index in range(9)])
        assert torch.cdist(batched, individual).argmin(dim=1).tolist() == list(range(9))
        with ThreadPoolExecutor(1) as executor:
            assert torch.get_num_threads() == executor.submit(torch.get_num_threads).result() == 2
    finally:
        torch.set_num_threads(thread_count)
