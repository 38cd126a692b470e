"""Checks each case of a file of recorded outputs against `kvbench generate`."""

import gzip
import json
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from kvbench_launcher.system import SetupError

from ..support.comparison import Verdict, compare
from ..support.press_spec import parse_press
from ..support.process import ProgramError
from ..support.program import Json, Kvbench

REQUIRED_KEYS = ("model", "context", "question", "answer_prefix", "context_ids", "cases")


def declare(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="as written by `record`, or that gzipped")
    parser.add_argument(
        "--only", action="append", metavar="TEXT", help="cases whose press has TEXT; repeatable"
    )


def read_reference(file: Path) -> Json:
    content = file.read_bytes()
    try:
        reference: Json = json.loads(gzip.decompress(content) if file.suffix == ".gz" else content)
    except (ValueError, EOFError) as error:
        raise SetupError(f"{file} is not JSON: {error}") from None
    for key in REQUIRED_KEYS:
        if not isinstance(reference, dict) or key not in reference:
            raise SetupError(f"{file} is no file of recorded outputs: it lacks {key!r}")
    return reference


def case_name(case: Json) -> str:
    budget = "" if case["ratio"] is None else f" at {case['ratio']}"
    if "token_budget" in case:
        budget = f" at {case['token_budget']} tokens"
    protocol = "" if case["protocol"] == "question_hidden" else f", {case['protocol']}"
    return f"{case['press']}{budget}{protocol}"


def check_case(kvbench: Kvbench, reference: Json, case: Json) -> Verdict:
    cell = case["press"], case["ratio"], case["max_new_tokens"]
    flags = ["--protocol", case["protocol"]]
    if "token_budget" in case:
        flags += ["--token-budget", str(case["token_budget"])]
    if case.get("ignore_eos"):
        flags.append("--ignore-eos")
    try:
        actual, _ = kvbench.generate(reference, *cell, *flags)
    except ProgramError as error:
        return Verdict(mismatches=[str(error)])
    return compare(reference, case, actual)


def check_cases(kvbench: Kvbench, reference: Json, cases: list[Json]) -> bool:
    known = kvbench.press_names()
    tally: Counter[str] = Counter()
    for case in cases:
        if lacking := parse_press(case["press"]).names() - known:
            result, detail = "skipped", f"kvbench has no {', '.join(sorted(lacking))}"
        elif (verdict := check_case(kvbench, reference, case)).mismatches:
            result, detail = "FAILED", "".join(f"\n    {line}" for line in verdict.mismatches[:6])
        else:
            result, detail = "ok", ", ".join(dict.fromkeys(verdict.compared))
        print(f"{result:8}{case_name(case)}: {detail}", flush=True)
        tally[result] += 1
    print(f"{tally['ok']} passed, {tally['FAILED']} failed, {tally['skipped']} skipped")
    return tally["ok"] > 0 and tally["FAILED"] == 0


def run(options: Namespace) -> bool:
    reference = read_reference(options.file)
    wanted = options.only or [""]
    cases = [case for case in reference["cases"] if any(text in case["press"] for text in wanted)]
    return check_cases(Kvbench.prepared(options, reference["model"]), reference, cases)
