"""What the benchmarks share: running and measuring programs, models, and comparing outputs."""
