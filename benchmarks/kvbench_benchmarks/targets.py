"""Prints a figure beside the target that it has to meet."""


def gibibytes(count: float) -> str:
    return f"{count / 2**30:.2f} GiB"


def judge(subject: str, figure: str, target: str, met: bool) -> bool:
    print(f"{subject}: {figure} (target: {target}; {'met' if met else 'MISSED'})", flush=True)
    return met
