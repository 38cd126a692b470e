"""Runs studies of KV-cache compression methods, and reads their results. See docs/python.md."""

from ._results import Results, load
from ._study import run

__all__ = ["Results", "load", "run"]
