"""Every number of a report, as summary.json holds it. The tables are made from this alone."""

from collections.abc import Iterable
from dataclasses import asdict
from statistics import fmean, median, stdev

from comparing.arms import Arm
from comparing.contrasts import Contrast, judge
from comparing.curves import percent_to_reach
from comparing.files import Json
from comparing.runs import Run, number
from comparing.significance import Comparison, p_below

FORMAT = 1
OVERALL_FIGURES = ("expected_calibration_error", "mean_entropy", "seen_bigram_loss", "other_loss")
LAYER_FIGURES = ("largest_score", "largest_activation", "negative_share", "first_token_share")


def mean_of(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def mean_and_spread(values: list[float | None]) -> tuple[float | None, float | None]:
    """Of all the values or none: a mean over some of the runs would pass for that of all."""
    known = [value for value in values if value is not None]
    if not known or len(known) < len(values):
        return None, None
    return fmean(known), stdev(known) if len(known) > 1 else None


def describe_run(run: Run) -> Json:
    last = run.validations[-1] if run.finished else None
    return {
        "status": run.status,
        "val_loss": run.final_loss,
        "val_bpb": last.bits_per_byte if last else None,
        "step": run.last_step,
        "seconds": last.seconds if last else None,
    }


def describe_losses(arm: Arm, target: float | None) -> Json:
    """An arm with no finished run shows its latest loss. One with a diverged run shows none."""
    latest = [run.validations[-1] for run in arm.shown_runs] if arm.status != "diverged" else []
    losses = [each.loss for each in latest]
    loss, spread = mean_and_spread([*losses])
    bits, bits_spread = mean_and_spread([each.bits_per_byte for each in latest])
    testable = arm.status == "done" and len(losses) > 1
    return {
        "status": arm.status,
        "runs": {str(seed): describe_run(run) for seed, run in arm.runs.items()},
        "averaged": len(latest),
        "step": latest[0].step if len({each.step for each in latest}) == 1 else None,
        "val_loss": loss,
        "spread": spread,
        "val_bpb": bits,
        "bpb_spread": bits_spread,
        "p_target": p_below(losses, target) if testable and target else None,
    }


def describe_costs(arm: Arm, baseline: Arm) -> Json:
    record = next((run.record for run in arm.runs.values() if run.record), {})
    speeds = [run.tokens_per_second for run in arm.runs.values() if run.tokens_per_second]
    counts = {key: number(record.get(key)) for key in ("parameters", "flops_per_token")}
    finished = [run for run in arm.runs.values() if run.finished and arm.status != "diverged"]
    seconds, seconds_spread = mean_and_spread([run.validations[-1].seconds for run in finished])
    return {
        **{key: None if count is None else round(count) for key, count in counts.items()},
        "tokens_per_second": median(speeds) if speeds else None,
        "seconds": seconds,
        "seconds_spread": seconds_spread,
        "steps_to_baseline_percent": percent_to_reach(arm, baseline, "step"),
        "seconds_to_baseline_percent": percent_to_reach(arm, baseline, "seconds"),
    }


def describe_tuning(arm: Arm) -> Json:
    return {
        "lr": next((number(run.settings["lr"]) for run in arm.runs.values() if "lr" in run.settings), None),
        "tuning": {
            repr(lr): {"status": run.status, "val_loss": run.final_loss} for lr, run in arm.tuning.items()
        },
    }


def describe_inspections(inspections: list[Json]) -> Json | None:
    """The means over the seeds."""
    if not inspections:
        return None
    layers = list(zip(*(each["layers"] for each in inspections), strict=False))
    return {
        "tokens": inspections[0]["tokens"],
        **{key: mean_of(each[key] for each in inspections) for key in OVERALL_FIGURES},
        **{key: [mean_of(each[key] for each in layer) for layer in layers] for key in LAYER_FIGURES},
    }


def summarise(arms: list[Arm], contrasts: dict[str, Contrast], target: float | None) -> Json:
    baseline = arms[0]
    against_baseline = judge({arm.name: [(1, arm), (-1, baseline)] for arm in arms[1:]})
    against_baseline[baseline.name] = {**asdict(Comparison()), "pairs": None}
    described = {
        arm.name: {
            **describe_losses(arm, target),
            **against_baseline[arm.name],
            **describe_costs(arm, baseline),
            **describe_tuning(arm),
            "inspect": describe_inspections(arm.inspections),
        }
        for arm in arms
    }
    devices = {
        str(run.record["device"]): None for arm in arms for run in arm.runs.values() if "device" in run.record
    }
    return {
        "format": FORMAT,
        "baseline": baseline.name,
        "measure": baseline.measure,
        "target": target,
        "devices": list(devices),
        "arms": described,
        "contrasts": judge(contrasts),
    }
