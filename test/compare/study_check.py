"""`compare run` with the real trainer, on a model small enough to train in a moment."""

import json
import os
import shutil
import signal
import subprocess
import time
from math import isclose
from pathlib import Path
from unittest import mock

from calling import compare, refuses, report, warns
from reporting import check, finish

ROOT = Path(__file__).resolve().parents[2]
TRAINER = ["--trainer", ROOT / "train_gpt2"]
ARMS = ["--arm", "standard", "--arm", "diff"]
TINY = [
    "--train",
    "text.txt",
    "--layers",
    "2",
    "--channels",
    "16",
    "--context",
    "8",
    "--batch",
    "2",
    "--steps",
    "20",
    "--warmup",
    "0",
    "--val-every",
    "10",
]
Path("text.txt").write_bytes((ROOT / "train_gpt2.c").read_bytes()[:4000])


def run_words(out, *words, common=()):
    return ["run", *TRAINER, "--out", out, *words, "--", *TINY, *common]


def settings_of(folder):
    return json.loads(Path(folder, "run.json").read_text())["settings"]


def weights_of(folder):
    return Path(folder, "latest/model.safetensors").read_bytes()


def check_study():
    alibi = ["--arm", "alibi=--attention diff --position alibi --layers 1"]
    first = compare(*run_words("study", "--seeds", 2, *ARMS, *alibi))
    settings = settings_of("study/alibi/seed-2")
    check(
        "each arm trains under each seed",
        first.status == 0 and "[6/6]" in first.out and settings["seed"] == 2,
        first,
    )
    check(
        "an arm's options override the common ones",
        (settings["position"], settings["attention"]) == ("alibi", ["diff"]),
    )
    check(
        "a finished study trains nothing",
        "0 of 6 runs to do" in compare(*run_words("study", *ARMS, *alibi)).out,
    )
    check(
        "more seeds train only the new ones",
        "3 of 9 runs to do" in compare("run", *TRAINER, "--out", "study", "--seeds", 3).out,
    )

    summary = report("study", plots=True)[0]
    last = [
        json.loads(Path(f"study/diff/seed-{seed}/metrics.jsonl").read_text().splitlines()[-1])
        for seed in (1, 2, 3)
    ]
    check(
        "the report has the runs' own losses",
        isclose(summary["arms"]["diff"]["val_loss"], sum(line["val_loss"] for line in last) / 3),
    )
    check("seeds added before any report are not exploratory", not summary["exploratory"])
    inspected = json.loads(Path("study/diff/seed-3/inspect.json").read_text())
    check(
        "a run is inspected on the data that it validated on",
        isclose(inspected["val_loss"], last[2]["val_loss"], abs_tol=1e-5),
    )
    check("the report draws every plot", len(list(Path("study/plots").glob("*.png"))) == 9)

    compare("run", *TRAINER, "--out", "study", "--seeds", 4, "--arm", "paired")
    summary = report("study")[0]
    check("a new arm joins the others", list(summary["arms"]) == ["standard", "diff", "alibi", "paired"])
    check("seeds added after a report are exploratory", summary["exploratory"])
    shutil.rmtree("study/diff/seed-2")
    check("a run that is gone is missed", warns(report("study")[0], "diff gets no verdict. Missing: seed 2"))


def check_inspecting_by_hand():
    shutil.copy("text.txt", "mine.txt")
    subprocess.run(
        [TRAINER[1], *TINY, "--train", "mine.txt", "--out", "mine"], check=True, capture_output=True
    )
    check(
        "a run made by hand is inspected",
        report("mine", *TRAINER)[0]["arms"]["mine"]["inspect"]["tokens"] == 400,
    )
    Path("mine.txt").write_text("other words " * 200)
    check(
        "but not on data that has changed",
        warns(report("mine", *TRAINER)[0], "Not inspected (mine)", "not the data"),
    )


def check_tuning():
    compare(*run_words("tuned", "--seeds", 2, "--lrs", "1e-5,1e-2,1e30", *ARMS))
    arm = report("tuned")[0]["arms"]["diff"]
    check(
        "--lrs takes the best rate that did not diverge",
        arm["lr"] == 0.01 and arm["tuning"]["1e+30"]["status"] == "diverged",
        arm,
    )
    check(
        "on a seed of its own",
        settings_of("tuned/diff/lr-0.01")["seed"] == 0 and list(arm["runs"]) == ["1", "2"],
    )
    compare(*run_words("edge", "--seeds", 1, "--lrs", "1e-5,1e-4", "--arm", "diff"))
    check("a rate at the edge is pointed out", warns(report("edge")[0], "edge of --lrs", "diff (0.0001)"))


def check_bad_runs():
    wild = run_words("wild", "--seeds", 1, "--arm", "standard", "--arm", "wild=--lr 1e30")
    outcome = compare(*wild)
    check(
        "a diverged run is a result", outcome.status == 0 and "wild seed 1: diverged" in outcome.out, outcome
    )
    check(
        "which is kept",
        "0 of 2" in compare(*wild).out and report("wild")[0]["arms"]["wild"]["status"] == "diverged",
    )
    outcome = compare(
        *run_words("huge", "--seeds", 1, "--arm", "huge=--channels 65536 --layers 256", "--arm", "diff")
    )
    went_on = outcome.status == 1 and "diff seed 1: done" in outcome.out
    check(
        "a failed run is named with its reason, and the others go on",
        went_on and "of memory" in outcome.out,
        outcome,
    )
    check(
        "an arm that never began may be mended",
        compare(*run_words("huge", "--arm", "huge=--channels 32")).status == 0,
    )


def check_interruption():
    words = ["--seeds", 1, "--jobs", 1, *ARMS]
    longer = ["--steps", "1500", "--val-every", "0", "--threads", "1"]
    command = [ROOT / "dev/compare", *map(str, run_words("stopped", *words, common=longer))]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None and not Path("stopped/standard/seed-1/run.json").exists():
        time.sleep(0.002)
    process.send_signal(signal.SIGSTOP)  # so that it is surely still at work for the next two checks
    refuses("another `compare run` is working", *run_words("stopped", *words, common=longer))
    process.terminate()
    process.send_signal(signal.SIGCONT)
    check(
        "a signal stops the study",
        process.wait() == 128 + signal.SIGTERM and not Path("stopped/diff").exists(),
    )
    compare(*run_words("stopped", *words, common=longer))
    compare(*run_words("unbroken", *words, common=longer))
    same = all(
        weights_of(f"stopped/{arm}/seed-1") == weights_of(f"unbroken/{arm}/seed-1")
        for arm in ("standard", "diff")
    )
    check("and it then ends as if it never had", same)


def check_gpus():
    """The CPU's trainer stands in for the GPU's, and notes which GPU it was given."""
    stand_in = Path("train_gpt2cu").resolve()
    stand_in.write_text(f'#!/bin/sh\necho "GPU $CUDA_VISIBLE_DEVICES" >&2\nexec "{TRAINER[1]}" "$@"\n')
    stand_in.chmod(0o755)
    with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES="4,7,2"):
        outcome = compare(*run_words("gpus", "--trainer", stand_in, "--seeds", 3, "--arm", "diff"))
    given = [Path(f"gpus/diff/seed-{seed}/train.log").read_text().splitlines()[0] for seed in (1, 2, 3)]
    check(
        "each visible GPU takes a run",
        given == ["GPU 4", "GPU 7", "GPU 2"] and "3 at a time" in outcome.out,
        given,
    )


def check_launcher():
    """A script stands in for mpirun, and notes what it was asked to start."""
    launcher = Path("mpirun").resolve()
    launcher.write_text('#!/bin/sh\necho "$CUDA_VISIBLE_DEVICES $4" >>launched.txt\nshift 2\nexec "$@"\n')
    launcher.chmod(0o755)
    with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES="4,7"):
        outcome = compare(
            *run_words("ranks", "--trainer", f"{launcher} -np 2 ./train_gpt2cu", "--seeds", 1, *ARMS)
        )
    lines = Path("launched.txt").read_text().splitlines()
    whole = "1 at a time" in outcome.out and all(line.startswith("4,7 ") for line in lines)
    check("under a launcher each run has every GPU", whole, lines)
    check(
        "and is inspected without it",
        "4,7 inspect" not in lines and Path("ranks/diff/seed-1/inspect.json").exists(),
    )


def check_refusals():
    refuses(
        "arm odd: train_gpt2: --attention diff",
        *run_words("new", *ARMS, "--arm", "odd=--attention diff --heads 1"),
    )
    check("every arm is checked before any trains", not Path("new").exists())
    refuses("arm dif:", *run_words("new", "--arm", "dif"))
    refuses("nothing to compare", *run_words("new"))
    refuses("two arms are named", *run_words("new", *ARMS, "--arm", "diff=--heads 2"))
    refuses("cannot name an arm's folder", *run_words("new", "--arm", "../up=--heads 2"))
    refuses("No closing quotation", *run_words("new", "--arm", "a=--train 'x"))
    refuses("--seed is not for a study's runs", *run_words("new", *ARMS, common=["--seed=3"]))
    refuses("Leave out --lr, or --lrs", *run_words("new", *ARMS, "--lrs", "1,2", common=["--lr", "1"]))
    refuses("no validation loss", *run_words("new", *ARMS, common=["--val-fraction", "0"]))
    refuses("nothing to train on", "run", *TRAINER, "--out", "new", *ARMS)
    refuses("Training options go after", *run_words("new", *ARMS, "--steps", 5))
    refuses("not a whole number", *run_words("new", *ARMS, "--seeds", 0))
    refuses("is not a program", *run_words("new", *ARMS, "--trainer", "nowhere"))
    refuses("belong to no study", *run_words("mine", *ARMS))
    refuses("began with the common options", *run_words("study", *ARMS, common=["--steps", "30"]))
    refuses("Give the new one another name", *run_words("study", "--arm", "diff=--heads 2"))
    refuses("began with no --lrs", *run_words("study", "--lrs", "1,2"))


check_study()
check_inspecting_by_hand()
check_tuning()
check_bad_runs()
check_interruption()
check_gpus()
check_launcher()
check_refusals()
finish()
