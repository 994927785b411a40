"""A study is a plan, kept in DIR/study.json: its arms, their common options and the number of seeds."""

import shlex
from dataclasses import dataclass, field
from pathlib import Path

from comparing.files import BadInput, check_format, read_json, write_json

FORMAT = 1
TUNING_SEED = 0  # the comparison's seeds start at 1
SET_BY_COMPARE = {
    "--out",
    "-o",
    "--seed",
    "--resume",
    "-y",
    "--overwrite",
    "--dry-run",
    "--help",
    "--version",
}
BESIDE_THE_ARMS = {"study.json", "summary.json", "report.html", "report.md", "plots"}


def option_value(options: list[str], *names: str) -> str | None:
    """The last value of a trainer's option, typed as `--name value` or `--name=value`."""
    value = None
    for word, following in zip(options, [*options[1:], ""], strict=False):
        name, equals, attached = word.partition("=")
        if name in names:
            value = attached if equals else following
    return value


def parse_arm(text: str) -> tuple[str, list[str]]:
    """From a kind's name, or NAME=OPTIONS."""
    name, equals, options = text.partition("=")
    if (
        not name.strip()
        or name[0] in ".-"
        or "/" in name
        or name in BESIDE_THE_ARMS
        or not name.isprintable()
    ):
        raise BadInput(f"--arm {text!r}: {name!r} cannot name an arm's folder. Give a kind, or NAME=OPTIONS.")
    try:
        return name, shlex.split(options) if equals else ["--attention", name]
    except ValueError as error:
        raise BadInput(f"--arm {text!r}: {error}.") from error


def parse_arms(texts: list[str]) -> dict[str, list[str]]:
    arms: dict[str, list[str]] = {}
    for name, options in map(parse_arm, texts):
        if name.casefold() in map(str.casefold, arms):  # some file systems ignore case
            raise BadInput(f"two arms are named {name}. Name each with NAME=OPTIONS.")
        arms[name] = options
    return arms


@dataclass
class Study:
    folder: Path
    arms: dict[str, list[str]] = field(default_factory=dict)  # their own options; the first is the baseline
    common: list[str] = field(default_factory=list)
    seeds: int = 0
    lrs: list[float] = field(default_factory=list)  # to tune each arm over, if any

    @classmethod
    def read(cls, folder: Path) -> "Study":
        """An empty study if the folder has none."""
        path = folder / "study.json"
        if not path.exists():
            return cls(folder)
        stored = read_json(path)
        check_format(path, stored, FORMAT)
        try:
            arms = {str(name): list(map(str, options)) for name, options in stored["arms"].items()}
            common, lrs = list(map(str, stored["common"])), list(map(float, stored["lrs"]))
            return cls(folder, arms, common, int(stored["seeds"]), lrs)
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise BadInput(f"{path}: it does not describe a study ({error!r}). Restore the file.") from error

    def write(self) -> None:
        plan = {"arms": self.arms, "common": self.common, "seeds": self.seeds, "lrs": self.lrs}
        write_json(self.folder / "study.json", {"format": FORMAT, **plan})

    def seed_numbers(self) -> list[int]:
        return list(range(1, self.seeds + 1))

    def options_of(self, arm: str) -> list[str]:
        """The arm's come last, so they override the common ones."""
        return self.common + self.arms[arm]

    def run_folder(self, arm: str, seed: int) -> Path:
        return self.folder / arm / f"seed-{seed}"

    def tuning_folder(self, arm: str, lr: float) -> Path:
        return self.folder / arm / f"lr-{lr!r}"

    def has_begun(self, arm: str, runs: str = "*") -> bool:
        return any((self.folder / arm).glob(f"{runs}/run.json"))

    def extend(self, arms: dict[str, list[str]], common: list[str], seeds: int, lrs: list[float]) -> None:
        """Takes in a command line. A study may grow, but what has been trained must keep its meaning."""
        if common and common != self.common and any(map(self.has_begun, self.arms)):
            raise BadInput(
                f"{self.folder} began with the common options `{shlex.join(self.common)}`. "
                "Repeat those or leave them out, or choose another --out."
            )
        if lrs and lrs != self.lrs and any(self.has_begun(arm, "seed-*") for arm in self.arms):
            began = f"--lrs {','.join(map(repr, self.lrs))}" if self.lrs else "no --lrs"
            raise BadInput(f"{self.folder} began with {began}. Keep that, or choose another --out.")
        for name, options in arms.items():
            if self.arms.get(name, options) != options and self.has_begun(name):
                raise BadInput(
                    f"the arm {name} began as `{shlex.join(self.arms[name])}`. Give the new one another name."
                )
        if arms and not any(map(self.has_begun, self.arms)):
            self.arms = {}  # a plan that never started binds nobody
        self.arms |= arms
        self.common = common or self.common
        self.lrs = lrs or self.lrs
        self.seeds = max(self.seeds, seeds)

    def check_options(self) -> None:
        """What the trainer would accept, but a comparison cannot."""
        if not self.arms:
            raise BadInput("there is nothing to compare. Give each variant with --arm, the baseline first.")
        for arm in self.arms:
            options = self.options_of(arm)
            if taken := sorted(SET_BY_COMPARE & {word.partition("=")[0] for word in options}):
                raise BadInput(f"arm {arm}: {taken[0]} is not for a study's runs. Leave it out.")
            if self.lrs and option_value(options, "--lr", "-l") is not None:
                raise BadInput(f"arm {arm}: --lrs chooses each arm's rate. Leave out --lr, or --lrs.")
            if option_value(options, "--train", "-i") is None:
                raise BadInput(f"arm {arm} has nothing to train on. End the command with `-- --train DATA`.")
            nothing_held_out = set(option_value(options, "--val-fraction") or "0.1") <= set("0.")
            if nothing_held_out and option_value(options, "--val", "-j") is None:
                raise BadInput(
                    f"arm {arm} has no validation loss to compare. Give --val, or a --val-fraction."
                )
