"""What the torch engine has to know about CUDA."""

import warnings

import torch

from rerankd.models.files import one_line


def unusable() -> str:
    """Why, or nothing if it can be used. Of a driver that is too old, torch says so only in a Python warning."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return ""
    if caught:
        return f"torch finds no CUDA device: {one_line(Exception(caught[0].message))}"
    return "torch finds no CUDA device" + ("" if torch.version.cuda else ", since this build of it is for the CPU")


def prepare() -> None:
    # cuDNN's attention builds and keeps a plan for each shape, and batches change shape all the time.
    torch.backends.cuda.enable_cudnn_sdp(False)


def fatal_error() -> str:
    """After an error such as an illegal access, every later call fails until the process ends. This is one."""
    try:
        torch.cuda.synchronize()
    except Exception as error:
        return one_line(error)
    return ""
