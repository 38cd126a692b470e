"""Measures kvbench: beside kvpress, against recorded outputs, and against its own targets."""
