"""Calls dev/compare's command line within this process, which spares each call the import of Matplotlib."""

import contextlib
import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from comparing.command import main
from reporting import check


@dataclass
class Outcome:
    status: int
    out: str
    error: str


def compare(*words):
    out, error, status = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["compare", *map(str, words)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(error),
    ):
        try:
            main()
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, out.getvalue(), error.getvalue())


def report(*words, plots=False):
    """Returns the summary and what was printed. Drawing is slow, so most tests leave it out."""
    no_plots = mock.patch.multiple(
        "comparing.report", loss_plots=lambda *_: [], inspection_plots=lambda *_: []
    )
    with contextlib.nullcontext() if plots else no_plots:
        outcome = compare("report", *words)
    assert outcome.status == 0, outcome
    page = Path(outcome.out.rpartition("The report is ")[2].strip())
    return json.loads(page.with_name("summary.json").read_text()), outcome.out


def refuses(text, *words):
    outcome = compare(*words)
    passed = outcome.status == 2 and text in outcome.error and outcome.error.count("\n") <= 2
    check(f"refuses: {text}", passed, outcome)


def warns(summary, *texts):
    return any(all(text in warning for text in texts) for warning in summary["warnings"])
