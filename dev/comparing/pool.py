"""Runs commands side by side, as the machine has room, and shows how far they are."""

import math
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from comparing.console import say
from comparing.machine import Device, Machine, Slot

DIVERGED = 3  # the trainer's exit status


class Interrupted(Exception):
    def __init__(self, number: int) -> None:
        self.status = 128 + number


@dataclass
class Training:
    label: str
    command: list[str]
    folder: Path
    memory_bytes: int
    beforehand: Callable[[Slot], None]
    afterwards: Callable[[Slot], None] | None = None

    @property
    def log(self) -> Path:
        return self.folder / "train.log"

    def start(self, slot: Slot) -> "subprocess.Popen[bytes]":
        self.beforehand(slot)
        with self.log.open("ab") as log:
            return subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=slot.environment(),
            )

    def latest_step(self) -> int:
        steps = re.findall(r'"step": (\d+)', tail(self.folder / "metrics.jsonl"))
        return int(steps[-1]) if steps else 0


def tail(path: Path) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 2000))
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def as_duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes // 60}h{minutes % 60:02}m" if minutes >= 60 else f"{minutes}m{seconds:02}s"


class Progress:
    """It shows no loss: whoever has seen some would choose the number of seeds by them."""

    def __init__(self, total: int, slots: int) -> None:
        self.total, self.slots, self.ended = total, slots, 0
        self.began = self.shown = time.monotonic()
        self.on_terminal = sys.stdout is not None and sys.stdout.isatty()

    def say(self, text: str, end: str = "\n") -> None:
        say(("\r\033[K" if self.on_terminal else "") + text, end)
        self.shown = time.monotonic()

    def show_running(self, trainings: list[Training]) -> None:
        if time.monotonic() - self.shown < (1 if self.on_terminal else 60):
            return
        steps = ", ".join(f"{each.label} at step {each.latest_step():,}" for each in trainings)
        line = f"[{self.ended}/{self.total}] {steps}"
        if self.on_terminal:
            self.say(line[: shutil.get_terminal_size().columns - 1], end="")
        else:
            self.say(line)

    def show_end(self, training: Training, status: int) -> None:
        self.ended += 1
        last_words = "".join(tail(training.log).splitlines()[-1:])
        outcome = {0: "done", DIVERGED: "diverged"}.get(status, f"failed with status {status}: {last_words}")
        rounds_done, rounds = (math.ceil(runs / self.slots) for runs in (self.ended, self.total))
        left = (time.monotonic() - self.began) * (rounds - rounds_done) / rounds_done
        estimate = f" (about {as_duration(left)} left)" if left else ""
        self.say(f"[{self.ended}/{self.total}] {training.label}: {outcome}{estimate}")


def raise_interrupted(number: int) -> None:
    raise Interrupted(number)


def catch_signals(heed: Callable[[int], None] = raise_interrupted) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda caught, _frame: heed(caught))


def train_all(trainings: list[Training], machine: Machine) -> list[Training]:
    """Returns those that failed. A diverged run is a result, not a failure."""
    waiting, failed = list(trainings), []
    running: dict[subprocess.Popen[bytes], tuple[Training, Device]] = {}
    progress = Progress(len(trainings), machine.at_a_time([each.memory_bytes for each in trainings]))
    signals: list[int] = []
    catch_signals(signals.append)  # an exception at any moment could lose a process that has just started
    try:
        while waiting or running:
            while not signals and (placed := machine.place_next([each.memory_bytes for each in waiting])):
                training, device = waiting.pop(placed[0]), placed[1]
                running[training.start(machine.slot_on(device))] = training, device
            time.sleep(0.02)
            ended = [process for process in running if process.poll() is not None]
            if signals:
                break  # Ctrl-C reaches the runs too, and is no failure of theirs
            for process in ended:
                training, device = running.pop(process)
                if process.returncode == 0 and training.afterwards:
                    training.afterwards(machine.slot_on(device))
                if process.returncode not in (0, DIVERGED):
                    failed.append(training)
                progress.show_end(training, process.returncode)
                device.plans.remove(training.memory_bytes)
            progress.show_running([training for training, _ in running.values()])
    finally:
        for process in running:
            process.terminate()  # the trainer saves, and then stops
        for process in running:
            process.wait()
        catch_signals()
    if signals:
        raise Interrupted(signals[0])
    return failed
