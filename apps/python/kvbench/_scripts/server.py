"""Answers the engine's requests. The other side is lib/presses/user/python_link.cpp.

The engine finds a script, loads it, configures a method from it, and then calls the method's parts.
"""

import atexit
import bdb
import ctypes
import gc
import io
import json
import random
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy
import torch

from . import faults, objects, script, settings
from .layer import Engine, Layer
from .method import Method

_methods: list[Method] = []


def _seed(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)
    random.seed(seed)
    numpy.random.seed(seed % 2**32)


def _answer(request: dict[str, Any], engine: Engine) -> Any:
    _seed(request.get("seed", 0), torch.device(request.get("device", "cpu")))
    match request["op"]:
        case "find":
            return script.find(request["path"], request["text"])
        case "load":
            _methods.append(Method(script.load(request["path"], request["text"]), request["entry"]))
            return {"method": len(_methods) - 1, **_methods[-1].declaration()}
        case "configure":
            return _methods[request["method"]].configure(request["values"])
        case "call":
            return _methods[request["method"]].call(request["part"], Layer(engine, request))
    return _finish(request["is_exit"])


def _finish(is_exit: bool) -> None:
    """Does what scripts expect of Python's exit. The interpreter itself is never shut down."""
    if is_exit:
        atexit._run_exitfuncs()
    for item in gc.get_objects():
        if issubclass(type(item), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with suppress(OSError, ValueError):
                item.flush()


def _serve(request: bytes, callback: int) -> None:
    engine = Engine(callback)
    try:
        with settings.restored():
            reply = {"value": _answer(json.loads(request), engine)}
    except (KeyboardInterrupt, bdb.BdbQuit):
        reply = {"interrupted": True}
    except BaseException as error:  # A script's sys.exit() must not end the study.
        reply = {"error": faults.report(error)}
    engine.ask("reply", **reply)


serve = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_void_p)(_serve)


def embed(slot: int) -> None:
    """Sets up an interpreter that the engine has started, and leaves it the address of `serve`."""
    sys.stdout = sys.stderr  # Standard output is for data.
    # The engine keeps its own handler of the signal, which then has Python call this one.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    ctypes.c_void_p.from_address(slot).value = ctypes.cast(serve, ctypes.c_void_p).value


@contextmanager
def hosting() -> Iterator[None]:
    """Surrounds a study in a user's Python program, so that neither changes the other's state."""
    draws = torch.get_rng_state(), random.getstate(), numpy.random.get_state()
    try:
        with settings.restored():
            settings.standardize()
            yield
    finally:
        _methods.clear()
        for module in (faults, objects, script):
            module.forget()
        torch.set_rng_state(draws[0])
        random.setstate(draws[1])
        numpy.random.set_state(draws[2])
