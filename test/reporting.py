"""How a Python test reports: one PASS or FAIL line a test, which test/run.sh counts."""

import sys

failures = []


def check(name, passed, evidence=""):
    print(f"PASS {name}" if passed else f"FAIL {name}\n    {evidence}", flush=True)
    if not passed:
        failures.append(name)


def finish():
    sys.exit(1 if failures else 0)
