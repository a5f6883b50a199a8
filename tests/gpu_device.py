"""The device that GPU tests run on: a real one if there is one, else Triton's interpreter."""

import os

import torch

ON_HARDWARE = torch.cuda.is_available()
DEVICE = "cuda" if ON_HARDWARE else "interpreter"
TORCH_DEVICE = torch.device("cuda", 0) if ON_HARDWARE else torch.device("cpu")
if not ON_HARDWARE:
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported


def tensor(array, dtype=None):
    return torch.tensor(array, dtype=dtype, device=TORCH_DEVICE)


def array(values):
    return values.cpu().numpy()
