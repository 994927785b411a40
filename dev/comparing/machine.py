"""How runs share this machine: which of them goes where, how many at a time, and with how many threads."""

import math
import os
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field

from comparing.gpus import MIB, Gpu
from comparing.quotas import usable_cores, usable_memory

# What a process takes of a GPU beyond the trainer's plan.
CONTEXT_BYTES = 768 * MIB  # an allowance for CUDA's context and cuBLASLt's
MOST_HELD_BACK = 768 * MIB  # by cuda_free_bytes in lib/cuda/memory.cu, or a sixteenth of what is free


@dataclass(frozen=True)
class Slot:
    """What one run is given."""

    gpu: str | None = None
    threads: int = 0  # 0 leaves it to the trainer
    shares_gpu: bool = False

    def environment(self) -> dict[str, str]:
        # Threads that spin while they wait make runs that share the cores many times slower.
        environment = {"OMP_WAIT_POLICY": "passive", **os.environ}
        return environment if self.gpu is None else {**environment, "CUDA_VISIBLE_DEVICES": self.gpu}


@dataclass(eq=False)
class Device:
    """A GPU, or the CPU. A run is known here only by its plan: the bytes that --dry-run gives."""

    gpu: str | None = None
    free_bytes: float = math.inf
    overhead_bytes: float = 0  # for each process
    most_runs: float = math.inf
    plans: list[int] = field(default_factory=list)  # of the runs that are on it

    def holds(self, plans: list[int]) -> bool:
        return (
            len(plans) <= self.most_runs and sum(plans) + len(plans) * self.overhead_bytes <= self.free_bytes
        )


@dataclass
class Machine:
    devices: list[Device]
    jobs: int  # the most runs at a time
    threads: int = 0  # of each

    def homes_of(self, plan: int) -> list[Device]:
        """Where a run could go if it were alone. If it fits nowhere, the trainer is the one to say so."""
        roomy = [device for device in self.devices if device.holds([plan])]
        return roomy or [device for device in self.devices if plan <= device.free_bytes] or self.devices

    def place_next(self, waiting: list[int]) -> tuple[int, Device] | None:
        """Gives one of the waiting plans a device, if any can start now, and returns its index.

        Runs start in order. One may pass another only on a device that is too small for that other.
        """
        if sum(len(device.plans) for device in self.devices) >= self.jobs:
            return None
        awaited: list[Device] = []
        for index, plan in enumerate(waiting):
            homes = [device for device in self.homes_of(plan) if device not in awaited]
            if ready := [each for each in homes if not each.plans or each.holds([*each.plans, plan])]:
                # Of the least busy, the smallest: that keeps the larger for the runs that need it.
                device = min(ready, key=lambda each: (len(each.plans), each.free_bytes))
                device.plans.append(plan)
                return index, device
            awaited += homes
        return None

    def at_a_time(self, plans: list[int]) -> int:
        """How many of these would start at once."""
        trial, waiting = deepcopy(self), list(plans)
        while placed := trial.place_next(waiting):
            del waiting[placed[0]]
        return max(1, len(plans) - len(waiting))

    def slot_on(self, device: Device) -> Slot:
        return Slot(device.gpu, self.threads, device.gpu is not None and len(device.plans) > 1)


def device_of(gpu: Gpu, most_runs: float) -> Device:
    overhead = CONTEXT_BYTES + min(MOST_HELD_BACK, gpu.free_bytes / 16)
    return Device(gpu.name, gpu.free_bytes, overhead, 1 if gpu.exclusive else most_runs)


def share_machine(gpus: list[Gpu], plans: list[int], jobs: int | None, threads: int) -> Machine:
    """By default a run on each GPU. On the CPU, many runs with few threads finish sooner than the reverse.

    `plans` has an entry for each run of the study. `jobs` and `threads` are the user's wishes, if any.
    """
    if gpus:
        devices = [device_of(gpu, jobs or times_listed) for gpu, times_listed in Counter(gpus).items()]
        machine = Machine(devices, jobs or len(gpus))
    else:
        fitting = min(usable_cores() // max(1, threads), usable_memory() // 2 // max(1, *plans))
        machine = Machine([Device(None, usable_memory())], jobs or max(1, fitting))
    machine.threads = threads or max(1, usable_cores() // machine.at_a_time(plans))
    return machine
