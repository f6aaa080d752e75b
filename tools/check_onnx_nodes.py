"""Runs ONNX's node tests: python -m tools.check_onnx_nodes [--all-inputs] [OPERATOR ...]"""

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.importers.onnx_nodes import is_random, load_cases_by_operator, run_case


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--all-inputs", action="store_true", help="leave every input as an input, and not only the first"
    )
    parser.add_argument("operators", nargs="*", help="the default is all of them")
    arguments = parser.parse_args()
    outcome_counts, grouped = Counter[str](), load_cases_by_operator()
    with tempfile.TemporaryDirectory() as directory:
        for case in (case for name in arguments.operators or grouped for case in grouped[name]):
            try:
                input_count = len(case.data_sets[0][0]) if arguments.all_inputs else 1
                reason = run_case(case, Path(directory, "node.onnx"), input_count)
                outcome = "refused" if reason else "random" if is_random(case) else "passed"
            except Exception as error:  # A wrong result, or an unexpected error.
                outcome, reason = "FAILED", f"{type(error).__name__}: {' '.join(str(error).split())}"
            outcome_counts[outcome] += 1
            print(outcome, case.name, (reason or "")[:300], flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcome_counts.items()))
    return bool(outcome_counts["FAILED"])


if __name__ == "__main__":
    sys.exit(main())
