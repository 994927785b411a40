"""An arm's validation loss over time, as the mean of its seeds."""

from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from comparing.arms import Arm
from comparing.fairness import obstacle_between
from comparing.runs import Run, Validation


@dataclass
class Point:
    step: int
    validations: list[Validation]  # one for each run
    losses: list[float]  # theirs, in the arm's measure

    @property
    def loss(self) -> float:
        return fmean(self.losses)

    def position(self, axis: str) -> float | None:
        """Along `step`, `tokens` or `seconds`, if that is known."""
        positions = [getattr(each, axis) for each in self.validations]
        return None if None in positions else fmean(positions)


def points_of(arm: Arm, runs: list[Run] | None = None) -> list[Point]:
    """At the steps where every one of the runs was validated. By default they are the arm's shown runs."""
    by_step = [{each.step: each for each in run.validations} for run in runs or arm.shown_runs]
    points = []
    for step in by_step[0] if by_step else []:
        validations = [run[step] for run in by_step if step in run]
        losses = [loss for each in validations if (loss := each.value(arm.measure)) is not None]
        if len(losses) == len(by_step):
            points.append(Point(step, validations, losses))
    return points


def differences_over_time(arm: Arm, baseline: Arm) -> list[tuple[Point, list[float]]]:
    """Each of the arm's points that the baseline has too, with the difference under each shared seed."""
    if obstacle_between(arm, baseline):
        return []
    seeds = [seed for seed in arm.losses if seed in baseline.losses]
    own, other = (points_of(each, [each.runs[seed] for seed in seeds]) for each in (arm, baseline))
    # Steps of different sizes are no common measure.
    axis = "tokens" if all(point.position("tokens") is not None for point in own + other) else "step"
    other_at = {point.position(axis): point for point in other}
    pairs = [(point, other_at[at]) for point in own if (at := point.position(axis)) in other_at]
    if not seeds:
        return [(a, [a.loss - b.loss]) for a, b in pairs]
    return [(a, [x - y for x, y in zip(a.losses, b.losses, strict=True)]) for a, b in pairs]


def first_reaching(points: list[Point], loss: float, axis: str) -> float | None:
    """Where the curve, drawn straight between its points, first comes down to `loss`."""
    for before, after in pairwise(points[:1] + points):
        start, end = before.position(axis), after.position(axis)
        if after.loss <= loss and start is not None and end is not None:
            share = 1 if before is after else (before.loss - loss) / (before.loss - after.loss)
            return start + share * (end - start)
    return None


def percent_to_reach(arm: Arm, baseline: Arm, axis: str) -> float | None:
    """How long the arm takes to reach the baseline's final loss, as a share of the baseline's own time."""
    points = points_of(baseline)
    if baseline.status != "done" or arm.status == "diverged" or not points:
        return None
    if len(arm.lengths) > 1 or len(baseline.lengths) > 1 or obstacle_between(arm, baseline):
        return None  # the mean curve of unequal runs ends before the final losses
    own, other = (first_reaching(each, points[-1].loss, axis) for each in (points_of(arm), points))
    return 100 * own / other if own is not None and other else None
