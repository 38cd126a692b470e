"""Prints a figure beside the target that it has to meet."""

from statistics import median


def gibibytes(count: float) -> str:
    return f"{count / 2**30:.2f} GiB"


def judge(subject: str, figure: str, target: str, met: bool) -> bool:
    print(f"{subject}: {figure} (target: {target}; {'met' if met else 'MISSED'})", flush=True)
    return met


def spread(values: list[float], unit: str, digits: int = 1) -> str:
    """The median, and the range if there are several."""
    text = f"{median(values):.{digits}f} {unit}"
    low, high = min(values), max(values)
    return text if len(values) == 1 else f"{text} ({low:.{digits}f} to {high:.{digits}f})"


def judge_speedup(subject: str, speedup: float, least: float) -> bool:
    return judge(subject, f"{speedup:.2f} times", f"at least {least}", speedup >= least)
