"""How runs share a machine: made-up control groups, and a script that stands in for nvidia-smi."""

import json
import os
from pathlib import Path
from unittest import mock

from calling import compare
from comparing.gpus import Gpu, visible_gpus
from comparing.machine import share_machine
from comparing.quotas import usable_cores, usable_memory
from reporting import check, finish

GIB = 1 << 30


# ---- Quotas

V2 = "30 20 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "31 20 0:27 ROOT /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "32 20 0:28 ROOT /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n"
)


def v1_limits(group, quota, memory):
    cpu = f"cpu,cpuacct/{group}/cpu.cfs_"
    return {
        f"{cpu}quota_us": quota,
        f"{cpu}period_us": 100000,
        f"memory/{group}/memory.limit_in_bytes": memory,
    }


def check_quota(name, own_groups, mounts, limits, expected):
    """On a host of 64 cores and 256 GiB, of whose cores this process may run on 16."""
    files = {"proc/self/cgroup": own_groups, "proc/self/mountinfo": mounts}
    files |= {f"sys/fs/cgroup/{path}": f"{value}\n" for path, value in limits.items()}
    for path, text in files.items():
        Path(name, path).parent.mkdir(parents=True, exist_ok=True)
        Path(name, path).write_text(text)
    with (
        mock.patch.object(os, "cpu_count", return_value=64),
        mock.patch.object(os, "sched_getaffinity", return_value=range(16), create=True),
        mock.patch.object(os, "sysconf", {"SC_PHYS_PAGES": 256, "SC_PAGE_SIZE": GIB}.get),
    ):
        found = usable_cores(Path(name)), usable_memory(Path(name)) / GIB
    check(f"quotas: {name}", found == expected, found)


def check_quotas():
    check_quota("no control groups", "", "", {}, (16, 256))
    check_quota(
        "version 2, no limit", "0::/\n", V2, {"cpu.max": "max 100000", "memory.max": "max"}, (16, 256)
    )
    check_quota(
        "version 2, a container", "0::/\n", V2, {"cpu.max": "250000 100000", "memory.max": GIB}, (3, 1)
    )
    check_quota("version 2, above the affinity", "0::/\n", V2, {"cpu.max": "3200000 100000"}, (16, 256))
    nested = {"a/cpu.max": "100000 50000", "a/b/cpu.max": "800000 100000", "other/cpu.max": "1 100000"}
    nested |= {"a/memory.max": 8 * GIB, "a/b/memory.high": 4 * GIB, "a/b/c/memory.max": "max"}
    check_quota("version 2, nested", "0::/a/b/c\n", V2, nested, (2, 4))
    own, unlimited = (
        "4:memory:/a/b\n3:cpuset:/\n2:cpu,cpuacct:/a/b\n0::/\n",
        v1_limits("a/b", -1, 2**63 - 4096),
    )
    check_quota("version 1, no limit", own, V1.replace("ROOT", "/"), unlimited, (16, 256))
    nested = unlimited | v1_limits("a", 400000, 2 * GIB)
    check_quota("version 1, nested", own, V1.replace("ROOT", "/"), nested, (4, 2))
    inner = v1_limits(".", 400000, 2 * GIB) | v1_limits("b", 50000, 8 * GIB)
    check_quota("version 1, nested in a container", own, V1.replace("ROOT", "/a"), inner, (1, 2))


def check_cpu():
    def shared(plan_gib, jobs=None, threads=0):
        plans = [plan_gib * GIB] * 20
        with mock.patch.multiple("comparing.machine", usable_cores=lambda: 8, usable_memory=lambda: 16 * GIB):
            machine = share_machine([], plans, jobs, threads)
        return machine.at_a_time(plans), machine.threads

    check("a run for each core", (shared(1), shared(1, threads=4)) == ((8, 1), (2, 4)))
    check("as far as half of the memory allows", (shared(4), shared(64)) == ((2, 4), (1, 8)))
    check("--jobs may take all of it", (shared(4, jobs=3), shared(4, jobs=8)) == ((3, 2), (4, 2)))


# ---- GPUs


def placed(free_gib, plans_gib, jobs):
    """Which runs start at once, as (index, card)."""
    gpus = [Gpu(name, "card", gib * GIB) for name, gib in zip("abc", free_gib, strict=False)]
    waiting = {index: round(gib * GIB) for index, gib in enumerate(plans_gib)}
    machine, started = share_machine(gpus, list(waiting.values()), jobs, 0), []
    while found := machine.place_next(list(waiting.values())):
        index = list(waiting)[found[0]]
        started.append(f"{index}{found[1].gpu}")
        del waiting[index]
    return " ".join(started)


def check_placing():
    # On a card of 12 GiB or more a process takes 1.5 GiB beyond its plan, and on one of 8 GiB 1.25.
    for name, case, expected in [
        ("one run a GPU by default", ([24, 24], [1] * 4, None), "0a 1b"),
        ("--jobs spreads more", ([24, 24], [1] * 9, 5), "0a 1b 2a 3b 4a"),
        ("each process's context and margin count", ([24], [4.5] * 9, 9), "0a 1a 2a 3a"),
        ("to the byte", ([24], [4.5 + 1 / GIB] * 9, 9), "0a 1a 2a"),
        ("a small card holds less back", ([8], [0.75] * 9, 9), "0a 1a 2a 3a"),
        ("a larger card takes more", ([8, 24], [4] * 9, 9), "0a 1b 2b 3b 4b"),
        ("small arms fill what a large one leaves", ([24], [16, 1, 1, 1], 9), "0a 1a 2a"),
        ("a large arm is not passed on its card", ([24], [16, 16, 1], 9), "0a"),
        ("but is on one that is too small for it", ([8, 24], [16, 16, 1, 1], 9), "0b 2a 3a"),
        ("a card that others have filled is left alone", ([0.5, 24], [1, 1], None), "0b"),
        ("a run that barely fits goes alone", ([8, 24, 24], [23] * 3, 9), "0b 1c"),
        ("one that cannot is still tried", ([24], [30, 1], 9), "0a"),
    ]:
        check(f"placing: {name}", placed(*case) == expected, placed(*case))


def script(name, text):
    Path("bin").mkdir(exist_ok=True)
    Path("bin", name).write_text(f"#!/bin/sh\n{text}\n")
    Path("bin", name).chmod(0o755)


def with_cards(cards, **variables):
    """Each card is its name, free MiB and compute mode."""
    columns = [[f"GPU-{i}abc" for i in range(len(cards))], *zip(*cards, strict=True)]
    answers = "".join(
        f"*={field}) printf '%s\\n' {' '.join(map(str, column))};;"
        for field, column in zip(("uuid", "name", "memory.free", "compute_mode"), columns, strict=True)
    )
    script("nvidia-smi", f"case $1 in {answers} *) exit 2;; esac")
    kept = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_")}
    path = f"{Path('bin').resolve()}:{os.environ['PATH']}"
    return mock.patch.dict(os.environ, {**kept, "PATH": path, **variables}, clear=True)


def check_visible_gpus():
    alike = [("L4", 1024, "Default"), ("L4", 2048, "Default"), ("L4", 4096, "Default")]
    unlike = [("T4", 1024, "Default"), ("L4", 2048, "Default")]
    for name, cards, variables, expected in [
        ("all by default", unlike, {}, {"GPU-0abc": 1, "GPU-1abc": 2}),
        ("by number", alike, {"CUDA_VISIBLE_DEVICES": "2, 0,-1,1"}, {"2": 4, "0": 1}),
        ("by the start of a UUID", unlike, {"CUDA_VISIBLE_DEVICES": "GPU-1a"}, {"GPU-1a": 2}),
        ("none", alike, {"CUDA_VISIBLE_DEVICES": ""}, {}),
        ("a number among unlike cards may be any", unlike, {"CUDA_VISIBLE_DEVICES": "1"}, {"1": 1}),
        (
            "unless their order is set",
            unlike,
            {"CUDA_VISIBLE_DEVICES": "1", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"},
            {"1": 2},
        ),
        ("a slice has no figure", alike, {"CUDA_VISIBLE_DEVICES": "MIG-7"}, {"MIG-7": float("inf")}),
        ("nor has shared memory", [("GB10", "N/A", "Default")], {}, {"GPU-0abc": float("inf")}),
    ]:
        with with_cards(cards, **variables):
            found = {gpu.name: gpu.free_bytes / GIB for gpu in visible_gpus()}
        check(f"GPUs: {name}", found == expected, found)
    with with_cards([("L4", 24576, "Exclusive_Process")]):
        check(
            "an exclusive card takes one run",
            share_machine(visible_gpus(), [1] * 4, 4, 0).at_a_time([1] * 4) == 1,
        )
    with with_cards([("L4", 24576, "Default")], CUDA_VISIBLE_DEVICES="0,0,0"):
        machine = share_machine(visible_gpus(), [8 * GIB] * 4, None, 0)
    check("a card that is listed thrice has its memory once", machine.at_a_time([8 * GIB] * 4) == 2)


# It plans --channels GiB, and twice that on the card that stands for one without bf16. It notes its start and
# its end, and waits until three runs have started, or one has ended.
TRAINER = """
for word; do case $last in --channels) gib=$word;; --out) out=$word;; esac; last=$word; done
[ "$CUDA_VISIBLE_DEVICES" != GPU-0abc ] || gib=$((2 * gib))
[ "$last" != --dry-run ] || { echo "{\\"memory_bytes\\": $((gib << 30))}"; exit; }
echo "$CUDA_VISIBLE_DEVICES $gib" >>events.txt
for _ in $(seq 500); do [ "$(wc -l <events.txt)" -lt 3 ] || break; sleep 0.02; done
echo "$CUDA_VISIBLE_DEVICES -$gib" >>events.txt
echo '{"status": "done"}' >"$out/run.json"
"""


def check_whole_study():
    script("train_gpt2cu", TRAINER)
    arms = ["--arm", "small=--channels 2", "--arm", "large=--channels 6"]
    with with_cards([("V100", 7168, "Default"), ("L4", 20480, "Default")]):
        outcome = compare(
            "run",
            "--trainer",
            "train_gpt2cu",
            "--out",
            "s",
            "--jobs",
            8,
            "--seeds",
            3,
            *arms,
            "--",
            "-i",
            "x",
        )
    events = [line.split() for line in Path("events.txt").read_text().splitlines()]
    load, most = {"GPU-0abc": [], "GPU-1abc": []}, {"GPU-0abc": [], "GPU-1abc": []}
    for card, gib in events:
        load[card].remove(-int(gib)) if gib.startswith("-") else load[card].append(int(gib))
        most[card] = max(most[card], sorted(load[card]), key=sum)
    check(
        "a study fills each card as far as its memory allows",
        outcome.status == 0 and len(events) == 12 and most == {"GPU-0abc": [4], "GPU-1abc": [2, 6]},
        (outcome, events),
    )
    check(
        "and says that --jobs was more", "--jobs is 8, but there is room for only 3" in outcome.error, outcome
    )
    shared = [json.loads(path.read_text())["shared_gpu"] for path in Path("s").glob("*/*/launches.json")]
    check("a run records that it shared its GPU", any(shared) and not all(shared), shared)


check_quotas()
check_cpu()
check_placing()
check_visible_gpus()
check_whole_study()
finish()
