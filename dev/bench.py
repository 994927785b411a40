"""Times a training step of train_gpt2 and of its PyTorch twin, in turns, and prints the ratio.

Both start from the same checkpoint and train on the same batch with the same threads. Their first losses must
agree, so the two are known to be doing the same work. If `small` is among the shapes, bench_ranks.py follows.
"""

import argparse
import math
import os
import statistics
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import bench_ranks
import twin
from shapes import SHAPES, Shape

KINDS = ["standard", "diff", "paired"]
LEARNING_RATE = 1e-4
TURN_SECONDS = 0.4
PAUSE_SECONDS = 0.25  # idle OpenMP threads spin for up to 0.2 s, and would slow the other side

Step = Callable[[], tuple[float, float]]  # takes one step; returns its seconds and its loss


def write_random_shard(path: Path, count: int, vocab: int) -> None:
    header = struct.pack("<3i", 20240520, 1, count).ljust(twin.SHARD_HEADER_BYTES, b"\0")
    path.write_bytes(header + np.random.default_rng(0).integers(vocab, size=count).astype("<u2").tobytes())


def our_step(process: "subprocess.Popen[str]") -> Step:
    def step() -> tuple[float, float]:
        assert process.stdin and process.stdout
        print(file=process.stdin, flush=True)
        seconds, loss = map(float, process.stdout.readline().split())
        return seconds, loss

    return step


def pytorch_step(checkpoint: Path, data: Path) -> Step:
    model = twin.Twin.load(checkpoint)
    trainer = twin.Trainer(model, LEARNING_RATE)
    inputs, targets = twin.windows(twin.read_tokens(data), model.context)

    def step() -> tuple[float, float]:
        began = time.perf_counter()
        loss = trainer.step(inputs, targets)
        return time.perf_counter() - began, loss

    return step


def take_turn(step: Step) -> float:
    """The median seconds of as many steps as fill a turn."""
    time.sleep(PAUSE_SECONDS)
    times = [step()[0]]
    while sum(times) < TURN_SECONDS:
        times.append(step()[0])
    return statistics.median(times)


def race(ours: Step, theirs: Step, rounds: int) -> list[tuple[float, float]]:
    our_loss, their_loss = ours()[1], theirs()[1]
    if not math.isclose(our_loss, their_loss, rel_tol=1e-4):
        sys.exit(f"bench.py: the first losses differ: ours is {our_loss} and PyTorch's {their_loss}")
    take_turn(ours), take_turn(theirs)  # to warm up
    return [(take_turn(ours), take_turn(theirs)) for _ in range(rounds)]


def measure(shape: Shape, kind: str, options: argparse.Namespace) -> tuple[str, list[tuple[float, float]]]:
    """Our device's name, and the seconds of our step and of PyTorch's in each round."""
    with tempfile.TemporaryDirectory() as folder:
        data, run = Path(folder, "tokens.bin"), Path(folder, "run")
        write_random_shard(data, shape.batch * shape.context + 1, shape.vocab)
        settings = [
            *shape.options(),
            *f"--attention {kind} --position {options.position} --threads {options.threads}".split(),
            *f"--lr {LEARNING_RATE} --warmup 0 --schedule constant --overfit --val-fraction 0".split(),
            f"--train={data}",
        ]
        subprocess.run(
            [options.trainer, *settings, "--steps=0", f"--out={run}"], check=True, stdout=subprocess.DEVNULL
        )
        theirs = pytorch_step(run / "latest", data)
        with subprocess.Popen(
            [options.stepper, *settings], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as process:
            assert process.stdout
            device = process.stdout.readline().strip()
            return device, race(our_step(process), theirs, options.rounds)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--position", choices=["rope", "learned"], default="rope")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each side")
    parser.add_argument("--threads", type=int, default=min(torch.get_num_threads(), os.cpu_count() or 1))
    parser.add_argument("--trainer", default="./train_gpt2")
    parser.add_argument("--stepper", default="build/bench_step")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    torch.set_num_threads(options.threads)
    print("shape  kind      attn.c ms  PyTorch ms  times as fast  (range over rounds)")
    speedups, device = [], ""
    for name in options.shapes:
        for kind in options.kinds:
            device, rounds = measure(SHAPES[name], kind, options)
            ours, theirs = (1000 * statistics.median(side) for side in zip(*rounds, strict=True))
            ratios = [their_seconds / our_seconds for our_seconds, their_seconds in rounds]
            speedups.append(statistics.median(ratios))
            spread = f"({min(ratios):.2f} to {max(ratios):.2f})"
            print(f"{name:6} {kind:9} {ours:9.1f} {theirs:11.1f} {speedups[-1]:14.2f}  {spread}", flush=True)
    print(f"geometric mean {statistics.geometric_mean(speedups):.2f}, least {min(speedups):.2f}")
    print(f"{device}; --position {options.position}")
    print(f"PyTorch {torch.__version__}, eager, with fused attention and AdamW")
    if bench_ranks.USUAL_SHAPE in options.shapes:
        print()
        bench_ranks.report(os.path.abspath(options.trainer), bench_ranks.USUAL_SHAPE, options.rounds)


if __name__ == "__main__":
    main()
