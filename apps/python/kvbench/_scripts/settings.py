"""The settings of the process that would alter other cells if a script changed them."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import backends


class _Setting(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], Any]
    standard: Any = None  # If it has one, a study in a user's program runs with this value.


def _attribute(owner: Any, name: str, standard: Any = None) -> _Setting:
    return _Setting(partial(getattr, owner, name), partial(setattr, owner, name), standard)


def _autocast(device: str) -> _Setting:
    read, write = torch.is_autocast_enabled, torch.set_autocast_enabled
    return _Setting(partial(read, device), partial(write, device), False)


def _matmul_precision() -> str:
    try:
        return torch.get_float32_matmul_precision()
    except RuntimeError:  # torch refuses to tell once an `fp32_precision` contradicts it.
        return ""


_SETTINGS = [
    _Setting(os.getcwd, os.chdir),
    _Setting(torch.get_default_dtype, torch.set_default_dtype, torch.float32),
    _Setting(
        lambda: str(torch.get_default_device()),
        lambda name: torch.set_default_device(None if name == "cpu" else name),
        "cpu",
    ),
    _Setting(torch.get_num_threads, torch.set_num_threads),
    _Setting(torch.is_grad_enabled, torch.set_grad_enabled),
    _Setting(torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms, False),
    # torch has no function that reads this one, but it applies to Python's arithmetic too.
    _Setting(lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal, False),
    _autocast("cpu"),
    _autocast("cuda"),
    # This also sets the `fp32_precision` of the two backends, so it must come before those.
    _Setting(
        _matmul_precision, lambda x: torch.set_float32_matmul_precision(x or "highest"), "highest"
    ),
    _attribute(backends, "fp32_precision"),
    _attribute(backends.cuda.matmul, "fp32_precision"),
    _attribute(backends.mkldnn.matmul, "fp32_precision"),  # type: ignore[attr-defined]
    _attribute(backends.mkldnn, "enabled", True),
    _attribute(backends.cuda.matmul, "allow_bf16_reduced_precision_reduction"),
    _attribute(backends.cuda.matmul, "allow_fp16_reduced_precision_reduction"),
    _Setting(backends.cuda.flash_sdp_enabled, backends.cuda.enable_flash_sdp, True),
    _Setting(backends.cuda.mem_efficient_sdp_enabled, backends.cuda.enable_mem_efficient_sdp, True),
    _Setting(backends.cuda.math_sdp_enabled, backends.cuda.enable_math_sdp, True),
]


def _apply(setting: _Setting, value: Any) -> None:
    if setting.read() != value:
        setting.write(value)


@contextmanager
def restored() -> Iterator[None]:
    before = [setting.read() for setting in _SETTINGS]
    try:
        yield
    finally:
        for setting, value in zip(_SETTINGS, before, strict=True):
            _apply(setting, value)


def standardize() -> None:
    for setting in _SETTINGS:
        if setting.standard is not None:
            _apply(setting, setting.standard)
