"""`compare run`: checks a study's arms, tunes their rates, and trains whatever is missing."""

import fcntl
import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from comparing.files import BadInput
from comparing.inspection import keep_inspection
from comparing.machine import Slot, share_machine
from comparing.pool import Training, train_all
from comparing.runs import read_folder, status_of
from comparing.study import TUNING_SEED, Study, option_value


class RunsFailed(Exception):
    pass


@contextmanager
def holding(folder: Path) -> Iterator[None]:
    """One `compare run` at a time works in a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise BadInput(
                f"another `compare run` is working in {folder}. Wait for it, or stop it."
            ) from error
        except OSError:
            pass  # some network file systems have no locks
        yield
    finally:
        os.close(descriptor)


def check_arms(study: Study, trainer: list[str]) -> int:
    """Has the trainer plan each arm, so that a mistake shows now. Returns the most memory that one needs."""
    most_bytes = 0
    for arm in study.arms:
        planned = subprocess.run([*trainer, *study.options_of(arm), "--dry-run"], capture_output=True)
        if planned.returncode != 0:
            raise BadInput(f"arm {arm}: {planned.stderr.decode(errors='replace').strip()}")
        try:
            most_bytes = max(most_bytes, json.loads(planned.stdout)["memory_bytes"])
        except (ValueError, KeyError, TypeError) as error:
            raise BadInput(f"{trainer[-1]} does not answer --dry-run as a trainer does.") from error
    return most_bytes


def training_of(study: Study, trainer: list[str], arm: str, seed: int, lr: float | None) -> Training:
    tuning = seed == TUNING_SEED
    folder = study.tuning_folder(arm, lr) if tuning and lr else study.run_folder(arm, seed)
    command = [*trainer, "--sample-every", "0", *study.options_of(arm), *(["--lr", repr(lr)] if lr else [])]
    command += ["--seed", str(seed), "--out", str(folder), "--resume"]
    if tuning:
        return Training(f"{arm} lr {lr}", command, folder)
    return Training(f"{arm} seed {seed}", command, folder, partial(keep_inspection, folder, trainer))


def train_missing(what: str, trainings: list[Training], slots: list[Slot]) -> None:
    missing = [each for each in trainings if status_of(each.folder) not in ("done", "diverged")]
    print(f"{what}: {len(missing)} of {len(trainings)} runs to do, {len(slots)} at a time", flush=True)
    if failed := train_all(missing, slots):
        raise RunsFailed(
            f"{len(failed)} of the runs failed; see {failed[0].log}. Repeat the command to try again."
        )


def best_rate(study: Study, arm: str) -> float:
    """The one with the lowest final loss. If all diverged, the smallest."""
    losses = {lr: read_folder(study.tuning_folder(arm, lr)).final_loss for lr in study.lrs}
    return min(((loss, lr) for lr, loss in losses.items() if loss is not None), default=(0, study.lrs[0]))[1]


def tune(study: Study, trainer: list[str], slots: list[Slot]) -> dict[str, float]:
    trainings = [training_of(study, trainer, arm, TUNING_SEED, lr) for lr in study.lrs for arm in study.arms]
    train_missing("tuning", trainings, slots)
    rates = {arm: best_rate(study, arm) for arm in study.arms}
    print("rates: " + ", ".join(f"{arm} {lr}" for arm, lr in rates.items()), flush=True)
    return rates


def run_study(study: Study, trainer: list[str], jobs: int | None, run_bytes: int) -> None:
    threads = max(int(option_value(study.options_of(arm), "--threads") or 0) for arm in study.arms)
    slots = share_machine(trainer, len(study.arms) * study.seeds, jobs, threads, run_bytes)
    rates = tune(study, trainer, slots) if study.lrs else {}
    # Seed by seed, so that a machine that slows down for an hour slows every arm alike.
    trainings = [
        training_of(study, trainer, arm, seed, rates.get(arm))
        for seed in study.seed_numbers()
        for arm in study.arms
    ]
    train_missing("comparing", trainings, slots)
