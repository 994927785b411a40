"""`compare report`: gathers the arms, judges them, and writes the report's files."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from comparing.arms import Arm, find_arms
from comparing.caveats import caveats_of, is_exploratory, remember_seeds
from comparing.contrasts import is_balanced, parse_contrast
from comparing.drawing import Plot
from comparing.files import BadInput, write_json, write_whole
from comparing.inspection import ask_trainer, kept_inspection
from comparing.inspection_plots import inspection_plots
from comparing.loss_plots import loss_plots
from comparing.machine import Slot, find_trainer
from comparing.pages import as_html, as_markdown, as_text
from comparing.summary import summarise
from comparing.tables import tables_of

# A report removes those of these that it does not draw, so that an earlier one's are not taken for its own.
PLOT_NAMES = {"verdicts", "loss_by_tokens", "loss_by_step", "loss_by_seconds", "differences", "lambda"}
PLOT_NAMES |= {"reliability", "layers", "maps", "positions"}


def inspect_arms(arms: list[Arm], trainer: str | None) -> Iterator[str]:
    """Fills in each arm's inspections, and says why where it cannot."""
    slot, reasons = Slot(), dict[str, dict[str, None]]()
    for arm in arms:
        for run in [run for run in arm.shown_runs if run.record and run.status != "diverged"]:
            try:
                arm.inspections.append(
                    kept_inspection(run.path) or ask_trainer(run.path, find_trainer(trainer), slot)
                )
            except BadInput as error:
                reasons.setdefault(str(error).rstrip("."), {})[arm.name] = None
    for reason, names in reasons.items():
        yield f"Not inspected ({', '.join(names)}): {reason}."


def output_folder(paths: list[Path], arms: list[Arm]) -> Path:
    is_one_study = len(paths) == 1 and paths[0].is_dir() and all(arm.path != paths[0] for arm in arms)
    return paths[0] if is_one_study else Path("report")


def write_plots(folder: Path, plots: list[Plot]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in PLOT_NAMES - {plot.name for plot in plots}:
        (folder / f"{name}.png").unlink(missing_ok=True)
        (folder / f"{name}.svg").unlink(missing_ok=True)
    for plot in plots:
        write_whole(folder / f"{plot.name}.png", plot.png)
        write_whole(folder / f"{plot.name}.svg", plot.svg)


def command_report(arguments: argparse.Namespace) -> None:
    arms = find_arms(arguments.paths, arguments.baseline, arguments.log_tokens_per_step)
    contrasts = {text: parse_contrast(text, arms) for text in arguments.contrast}
    if arguments.trainer is not None:
        find_trainer(arguments.trainer)

    warnings = [*caveats_of(arms), *inspect_arms(arms, arguments.trainer), *remember_seeds(arms)]
    warnings += [
        f"The weights of `{text}` do not add up to 0, so it is no difference."
        for text, contrast in contrasts.items()
        if not is_balanced(contrast)
    ]
    summary = summarise(arms, contrasts, arguments.target)
    summary |= {"exploratory": is_exploratory(arms), "warnings": warnings}
    tables, plots = tables_of(summary), [*loss_plots(arms, summary), *inspection_plots(arms, summary)]

    out: Path = arguments.out or output_folder(arguments.paths, arms)
    write_plots(out / "plots", plots)
    write_json(out / "summary.json", summary)
    write_whole(out / "report.md", as_markdown(summary, tables, plots))
    write_whole(out / "report.html", as_html(summary, tables, plots))
    print(f"{as_text(summary, tables)}\n\nThe report is {out / 'report.html'}")
