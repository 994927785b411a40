"""Finds the arms that a report is about. An arm is one variant's runs, by seed."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from comparing.files import BadInput, Json
from comparing.runs import Run, read_folder, read_log
from comparing.study import Study

Seed = int | str  # a log's seed is not known, so its path stands in, and pairs with nothing


@dataclass
class Arm:
    name: str
    path: Path
    runs: dict[Seed, Run]
    tuning: dict[float, Run] = field(default_factory=dict)  # by learning rate
    has_seed_folders: bool = False
    inspections: list[Json] = field(default_factory=list)  # one for each run that could be inspected

    @property
    def status(self) -> str:
        if any(run.status == "diverged" for run in self.runs.values()):
            return "diverged"
        return "done" if len(self.losses) == len(self.runs) else "unfinished"

    @property
    def losses(self) -> dict[Seed, float]:
        """Of the runs that reached their end."""
        return {seed: run.validations[-1].loss for seed, run in self.runs.items() if run.finished}

    @property
    def shown_runs(self) -> list[Run]:
        """A mean over runs of unequal length would jump where one ends, so finished ones come first."""
        begun = [run for run in self.runs.values() if run.validations]
        return [run for run in begun if run.finished] or sorted(begun, key=lambda run: len(run.validations))[
            -1:
        ]


def is_run(folder: Path) -> bool:
    return (folder / "run.json").exists() or (folder / "metrics.jsonl").exists()


def seeds_in(folder: Path) -> list[int]:
    return [
        int(found[1])
        for path in folder.glob("seed-*")
        if (found := re.fullmatch(r"seed-(0|[1-9]\d*)", path.name))
    ]


def name_of(path: Path) -> str:
    return path.resolve().parent.name if path.name == "main.log" else path.resolve().name


def arm_of_seeds(folder: Path, study: Study) -> Arm:
    """A run that was planned and never began is there too, as missing."""
    name = name_of(folder)
    planned = name in study.arms
    seeds = sorted({*seeds_in(folder), *(study.seed_numbers() if planned else [])})
    runs: dict[Seed, Run] = {seed: read_folder(folder / f"seed-{seed}") for seed in seeds}
    tuning = {lr: read_folder(study.tuning_folder(name, lr)) for lr in study.lrs if planned}
    return Arm(name, folder, runs, tuning, has_seed_folders=True)


def arm_of_run(folder: Path) -> Arm:
    run = read_folder(folder)
    seed = run.settings.get("seed")
    return Arm(name_of(folder), folder, {seed if isinstance(seed, int) else str(folder): run})


def arm_of_logs(path: Path, logs: list[Path], tokens_per_step: int | None) -> Arm:
    return Arm(name_of(path), path, {str(log): read_log(log, tokens_per_step) for log in logs})


def arms_within(folder: Path) -> list[Arm]:
    """In the study's order, or else with `standard` first."""
    study = Study.read(folder)
    others = sorted(
        (each for each in folder.iterdir() if each.is_dir() and each.name not in study.arms),
        key=lambda each: (each.name not in ("standard", "baseline"), each.name),
    )
    arms = [arm_of_seeds(folder / name, study) for name in study.arms]
    arms += [arm_of_run(each) if is_run(each) else arm_of_seeds(each, study) for each in others]
    return [arm for arm in arms if arm.runs]


def arms_at(path: Path, tokens_per_step: int | None) -> list[Arm]:
    if not path.exists():
        raise BadInput(f"{path}: there is no such file or folder.")
    if path.name in ("run.json", "metrics.jsonl", "study.json"):
        return arms_at(path.parent, tokens_per_step)
    if not path.is_dir():
        return [arm_of_logs(path, [path], tokens_per_step)]
    if is_run(path):
        return [arm_of_run(path)]
    if seeds_in(path):
        return [arm_of_seeds(path, Study.read(path.resolve().parent))]
    if arms := arms_within(path):
        return arms
    if logs := sorted(path.glob("main.log")) or sorted([*path.glob("*.log"), *path.glob("*.txt")]):
        return [arm_of_logs(path, logs, tokens_per_step)]
    raise BadInput(f"{path} holds no study, run or log. Give a folder that `compare run` or a trainer made.")


def find_arms(paths: list[Path], baseline: str | None, tokens_per_step: int | None) -> list[Arm]:
    """The baseline comes first."""
    arms = [arm for path in paths for arm in arms_at(path, tokens_per_step)]
    names, places = [arm.name for arm in arms], [arm.path.resolve() for arm in arms]
    for arm in arms:
        if places.count(arm.path.resolve()) > 1:
            raise BadInput(f"{arm.path} is given twice.")
        if names.count(arm.name) > 1:
            arm.name = str(arm.path)
    if baseline is not None and baseline not in [arm.name for arm in arms]:
        raise BadInput(f"--baseline is {baseline}, but the arms are {', '.join(arm.name for arm in arms)}.")
    return sorted(arms, key=lambda arm: arm.name != baseline)
