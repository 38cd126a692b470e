"""Turns a Hugging Face model into a kvbench bundle. `kvbench export` runs this script."""

import sys

from kvbench_export.cli import main

if __name__ == "__main__":
    sys.exit(main())
