"""Options that several benchmarks have."""

from argparse import ArgumentParser


def declare_dtype(parser: ArgumentParser) -> None:
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")


def declare_ours_only(parser: ArgumentParser) -> None:
    parser.add_argument("--ours-only", action="store_true", help="leaves the peer out")


def declare_repeats(parser: ArgumentParser, default: int = 3) -> None:
    parser.add_argument("--repeats", type=int, default=default, help="the median counts")
