"""Runs the Python of `script(...)` presses for the engine. See lib/presses/user."""
