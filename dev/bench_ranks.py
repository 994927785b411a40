"""Times two ranks of train_gpt2 against one process, each with one thread, in turns.

Two ranks are timed twice: dividing the one process's step, and each taking as much as that step.
"""

import argparse
import dataclasses
import json
import math
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from shapes import SHAPES, Shape

USUAL_SHAPE = "small"
STEPS = 4  # of a turn; the first touches all the memory, and is not counted

# Open MPI would refuse root, as in a container, and two threads of one core.
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
}


@dataclasses.dataclass(frozen=True)
class Turn:
    seconds: float  # of the median step
    tokens_a_second: float
    last_loss: float


def take_turn(trainer: str, ranks: int, shape: Shape, folder: Path) -> Turn:
    launcher = ["mpirun", "-np", str(ranks)] if ranks > 1 else []
    options = f"--steps {STEPS} --threads 1 --val-fraction 0 --sample-every 0 --overwrite".split()
    paths = [f"--train={folder / 'text.txt'}", f"--out={folder / 'run'}"]
    subprocess.run(
        [*launcher, trainer, *shape.options(), *options, *paths],
        check=True,
        stdout=subprocess.DEVNULL,
        env=OPEN_MPI | os.environ,
    )
    steps = [json.loads(line) for line in (folder / "run/metrics.jsonl").read_text().splitlines()]
    seconds = statistics.median(step["step_ms"] for step in steps[1:]) / 1000
    return Turn(seconds, steps[0]["tokens"] / seconds, steps[-1]["train_loss"])


def take_round(trainer: str, shape: Shape, folder: Path) -> tuple[Turn, Turn, Turn]:
    alone = take_turn(trainer, 1, shape, folder)
    divided = take_turn(trainer, 2, dataclasses.replace(shape, batch=shape.batch // 2), folder)
    if not math.isclose(alone.last_loss, divided.last_loss, abs_tol=1e-5):
        sys.exit(f"bench_ranks.py: one process's loss is {alone.last_loss}, but two's {divided.last_loss}")
    return alone, divided, take_turn(trainer, 2, shape, folder)


def print_row(name: str, turns: list[Turn], alone: list[Turn]) -> None:
    ratios = [turn.tokens_a_second / one.tokens_a_second for turn, one in zip(turns, alone, strict=True)]
    milliseconds = 1000 * statistics.median(turn.seconds for turn in turns)
    spread = f"({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"{name:24} {milliseconds:9.1f} {statistics.median(ratios):14.2f}  {spread}")


def report(trainer: str, name: str, rounds: int) -> None:
    version = subprocess.run([trainer, "--version"], check=True, capture_output=True, text=True).stdout
    if "with MPI" not in version or not shutil.which("mpirun"):
        print("Ranks are not timed: that needs MPI.")
        return
    shape = SHAPES[name]
    with tempfile.TemporaryDirectory() as folder:
        letters = random.Random(0).choices("abcdefgh \n", k=2 * STEPS * shape.batch * shape.context + 1)
        Path(folder, "text.txt").write_text("".join(letters))
        results = [take_round(trainer, shape, Path(folder)) for _ in range(rounds)]
    alone, divided, doubled = map(list, zip(*results, strict=True))
    print(f"{name + ', one thread each':24}   step ms  times as fast  (range over rounds)")
    print_row(f"1 process, --batch {shape.batch}", alone, alone)
    print_row(f"2 ranks, --batch {shape.batch // 2}", divided, alone)
    print_row(f"2 ranks, --batch {shape.batch}", doubled, alone)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    divisible = [name for name, shape in SHAPES.items() if shape.batch % 2 == 0]
    parser.add_argument("--shape", choices=divisible, default=USUAL_SHAPE)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each side")
    parser.add_argument("--trainer", default="./train_gpt2")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds is {options.rounds}. Use 1 or more.")
    report(os.path.abspath(options.trainer), options.shape, options.rounds)


if __name__ == "__main__":
    main()
