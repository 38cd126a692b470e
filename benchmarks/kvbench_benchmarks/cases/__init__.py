"""One module for each benchmark. It has `declare`, which adds its options, and `run`."""
