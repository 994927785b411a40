"""The GPUs that runs may use, and how much of each is free."""

import math
import os
import shutil
import subprocess
from dataclasses import dataclass, replace

MIB = 1 << 20


@dataclass(frozen=True)
class Gpu:
    name: str  # as CUDA_VISIBLE_DEVICES would give it
    model: str = ""  # empty if it is not known
    free_bytes: float = math.inf  # infinite if it is not known
    exclusive: bool = False  # it admits one process at a time
    doubt: str = ""  # why free_bytes may be wrong


def ask_nvidia_smi(field: str) -> list[str]:
    """A value for each card, in the order of the PCI bus."""
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    asked = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return [line.strip() for line in asked.stdout.splitlines()] if asked.returncode == 0 else []


def visible_names() -> list[str]:
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return ask_nvidia_smi("uuid")
    names = [name.strip() for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",")] + [""]
    return names[: min(names.index(end) for end in ("", "-1") if end in names)]  # CUDA stops there too


def unmeasured(name: str, model: str = "", exclusive: bool = False) -> Gpu:
    doubt = "nvidia-smi does not give every GPU's free memory, so --jobs may be more than fits."
    return Gpu(name, model, math.inf, exclusive, doubt)


def installed_gpus() -> list[Gpu]:
    """Named by their UUIDs. A card that shares the host's memory gives no figure for its own."""
    models, frees, modes = (
        dict(enumerate(ask_nvidia_smi(f))) for f in ("name", "memory.free", "compute_mode")
    )
    cards = []
    for index, uuid in enumerate(ask_nvidia_smi("uuid")):
        free, card = (
            frees.get(index, ""),
            unmeasured(uuid, models.get(index, ""), "Excl" in modes.get(index, "")),
        )
        cards.append(replace(card, free_bytes=int(free) * MIB, doubt="") if free.isdecimal() else card)
    return cards


def identify(name: str, cards: list[Gpu]) -> Gpu:
    """CUDA takes a card's number, or the start of its UUID."""
    if not name.isdecimal():
        matches = [card for card in cards if card.name.startswith(name)]
        return replace(matches[0], name=name) if len(matches) == 1 else unmeasured(name)
    if int(name) >= len(cards):
        return unmeasured(name)
    if len({card.model for card in cards}) == 1 or os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID":
        return replace(cards[int(name)], name=name)
    doubt = (
        "CUDA and nvidia-smi number unlike cards differently, so each is taken to have the least free memory "
        "of any. Set CUDA_DEVICE_ORDER=PCI_BUS_ID, or give UUIDs in CUDA_VISIBLE_DEVICES."
    )
    return Gpu(name, "", min(card.free_bytes for card in cards), any(card.exclusive for card in cards), doubt)


def visible_gpus() -> list[Gpu]:
    cards = installed_gpus()
    return [identify(name, cards) for name in visible_names()]
