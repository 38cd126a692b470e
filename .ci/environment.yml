# The linters, apart from the main environment so that users do not download them.
name: kvbench-lint
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-22=22.1.0  # for the compiler's own headers
  - clang-format=22.1.0
  - clang-tools=22.1.0
  - mypy=1.20.0
  - python=3.13.16
  - ruff=0.16.9
