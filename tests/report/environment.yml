# What checks the GitHub workflow. The test installs it unless it is on the PATH.
name: kvbench-report
channels:
  - conda-forge
  - nodefaults
dependencies:
  - actionlint=1.7.12
