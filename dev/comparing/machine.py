"""Which trainer to run, and how to share this machine among several of them."""

import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from comparing.files import BadInput

ROOT = Path(__file__).resolve().parents[2]  # holds the programs, in a checkout and when installed


@dataclass(frozen=True)
class Slot:
    """Room for one run at a time."""

    gpu: str | None = None
    threads: int = 0  # 0 leaves it to the trainer

    def environment(self) -> dict[str, str]:
        # Threads that spin while they wait make runs that share the cores many times slower.
        environment = {"OMP_WAIT_POLICY": "passive", **os.environ}
        return environment if self.gpu is None else {**environment, "CUDA_VISIBLE_DEVICES": self.gpu}


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES would name each."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        names = [name.strip() for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",")] + [""]
        return names[: min(names.index(end) for end in ("", "-1") if end in names)]  # CUDA stops there too
    if not shutil.which("nvidia-smi"):
        return []
    asked = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True)
    return asked.stdout.decode().split() if asked.returncode == 0 else []


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def find_trainer(given: str | None) -> list[str]:
    """The words that start the trainer: train_gpt2cu where there is a GPU, and otherwise train_gpt2."""
    if given is not None:
        try:
            words = shlex.split(given)
        except ValueError as error:
            raise BadInput(f"--trainer {given!r}: {error}.") from error
        if not words or not shutil.which(words[0]):
            raise BadInput(
                f"--trainer {given!r} is not a program. Give the path of train_gpt2 or train_gpt2cu."
            )
        return words
    for name in ["train_gpt2cu", "train_gpt2"] if visible_gpus() else ["train_gpt2"]:
        if found := shutil.which(ROOT / name):
            return [str(found)]
    raise BadInput(f"{ROOT / 'train_gpt2'} is not built. Run `make`, or give --trainer.")


def without_launcher(trainer: list[str]) -> list[str]:
    """The program alone, if mpirun or srun starts it."""
    return trainer[-1:] if Path(trainer[0]).name in ("mpirun", "mpiexec", "srun") else trainer


def share_machine(
    trainer: list[str], runs: int, jobs: int | None, threads: int, run_bytes: int
) -> list[Slot]:
    """A slot for each GPU. On the CPU, many runs with few threads each finish sooner than the reverse.

    `jobs` and `threads` are the user's wishes, if any.
    """
    if without_launcher(trainer) != trainer:
        return [Slot(None, threads)] * (jobs or 1)  # the ranks divide the GPUs and cores among themselves
    gpus = visible_gpus() if any(word.endswith("train_gpt2cu") for word in trainer) else []
    if gpus:
        count = jobs or len(gpus)
        return [Slot(gpus[i % len(gpus)], max(1, usable_cores() // count)) for i in range(count)]
    half_the_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    count = jobs or max(1, min(runs, usable_cores() // max(1, threads), half_the_memory // max(1, run_bytes)))
    return [Slot(None, threads or max(1, usable_cores() // count))] * count
