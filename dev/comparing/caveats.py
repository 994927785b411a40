"""What a reader must know before trusting a report."""

from collections.abc import Callable, Hashable, Iterator

from comparing.arms import Arm
from comparing.files import read_json, write_json
from comparing.runs import Run


def is_exploratory(arms: list[Arm]) -> bool:
    """Whether seeds were added after an earlier report."""
    return any(
        not set(arm.runs) <= set(read_json(path).get("seeds", []))
        for arm in arms
        if (path := arm.path / "reported.json").exists()
    )


def remember_seeds(arms: list[Arm]) -> Iterator[str]:
    """Keeps each arm's seeds as they were planned when its results were first seen."""
    for arm in arms:
        path = arm.path / "reported.json"
        if arm.has_seed_folders and arm.shown_runs and not path.exists():
            try:
                write_json(path, {"seeds": list(arm.runs)})
            except OSError as error:
                yield f"{path}: {error.strerror}, so seeds that are added later will not be noticed."


def about_runs(arm: Arm) -> Iterator[str]:
    by_status: dict[str, list[str]] = {}
    for seed, run in arm.runs.items():
        if run.unreadable_lines:
            yield f"{run.path}: {run.unreadable_lines} of its lines of metrics could not be read."
        if not run.finished:
            status = "without a validation" if run.status in ("done", "unknown") else run.status
            by_status.setdefault(status, []).append(f"seed {seed}" if isinstance(seed, int) else seed)
    for status, seeds in by_status.items():
        yield f"{arm.name} gets no verdict. {status.capitalize()}: {', '.join(seeds)}."


def about_pairing(arm: Arm, baseline: Arm) -> Iterator[str]:
    unshared = [
        str(seed) for seed in [*arm.runs, *baseline.runs] if seed not in arm.runs or seed not in baseline.runs
    ]
    if not set(arm.runs) & set(baseline.runs):
        yield f"{arm.name} shares no seed with {baseline.name}, so its difference is not paired."
    elif unshared:
        yield f"{arm.name} and {baseline.name} cannot be paired under seeds {', '.join(unshared)}."


def about_tuning(arms: list[Arm]) -> Iterator[str]:
    at_the_edge = [
        f"{arm.name} ({lr})"
        for arm in arms
        if len(arm.tuning) > 1
        for lr in {run.settings.get("lr") for run in arm.runs.values()} & {min(arm.tuning), max(arm.tuning)}
    ]
    if at_the_edge:
        yield f"A better rate may lie past the edge of --lrs: {', '.join(at_the_edge)}."


def data_of(run: Run) -> Hashable:
    if "data_fingerprint" not in run.record:
        return None
    held_out = "" if run.settings.get("val") else f" less its last {run.settings.get('val_fraction')}"
    return f"{run.record['data_fingerprint']}{held_out}"


def validation_of(run: Run) -> Hashable:
    if "val_fingerprint" not in run.record:
        return None
    source = run.record["val_fingerprint"] if run.settings.get("val") else "the held-out part"
    tokens = run.settings.get("val_tokens") or "all"
    return f"{tokens} tokens of {source} at context {run.settings.get('context')}"


def tokens_of(run: Run) -> Hashable:
    tokens = run.validations[-1].tokens if run.finished else None
    return None if tokens is None else f"{tokens:,.0f}"


def parameters_of(run: Run) -> Hashable:
    count = run.record.get("parameters")
    return f"{count:,}" if isinstance(count, int) else None


SHOULD_AGREE: dict[str, Callable[[Run], Hashable]] = {
    "training data": data_of,
    "validation data": validation_of,
    "tokens trained on": tokens_of,
    "parameter count": parameters_of,
    "device, and so in speed": lambda run: str(run.record.get("device", "")) or None,
    "the trainer's commit": lambda run: str(run.record.get("commit", "")) or None,
}


def about_differences(arms: list[Arm]) -> Iterator[str]:
    for what, value_of in SHOULD_AGREE.items():
        groups: dict[Hashable, dict[str, None]] = {}
        for arm in arms:
            for value in filter(None, map(value_of, arm.runs.values())):
                groups.setdefault(value, {})[arm.name] = None
        if len(groups) > 1:
            listed = "; ".join(f"{value} ({', '.join(names)})" for value, names in groups.items())
            yield f"The arms differ in {what}: {listed}."
    unknown = [arm.name for arm in arms if arm.shown_runs and not arm.shown_runs[0].record]
    if unknown and len(arms) > 1:
        yield f"Check that these are comparable, since nothing records their data: {', '.join(unknown)}."


def caveats_of(arms: list[Arm]) -> Iterator[str]:
    baseline = arms[0]
    if baseline.status != "done" and len(arms) > 1:
        yield f"The baseline, {baseline.name}, is {baseline.status}, so no arm gets a verdict against it."
    for arm in arms:
        yield from about_runs(arm)
        if arm is not baseline:
            yield from about_pairing(arm, baseline)
    yield from about_differences(arms)
    yield from about_tuning(arms)
