"""`compare report`: gathers the arms, judges them, and writes the report's files."""

import argparse
import re
from collections.abc import Iterator
from pathlib import Path

from comparing.arms import Arm
from comparing.caveats import caveats_of, is_exploratory, remember_seeds
from comparing.console import answer
from comparing.contrasts import Contrast, is_balanced, obstacle_to, parse_contrast
from comparing.drawing import Plot
from comparing.fairness import with_measure_chosen
from comparing.files import BadInput, as_json, write_together
from comparing.finding import find_arms
from comparing.inspection import ask_trainer, kept_inspection
from comparing.inspection_plots import inspection_plots
from comparing.loss_plots import loss_plots
from comparing.machine import Slot
from comparing.pages import as_html, as_markdown, as_text
from comparing.summary import summarise
from comparing.tables import tables_of
from comparing.trainer import find_trainer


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
    """A folder of logs is somebody's archive, and may have a report.md of its own."""
    is_one_study = len(paths) == 1 and paths[0].is_dir() and all(arm.path != paths[0] for arm in arms)
    return paths[0] if is_one_study and not all(arm.of_logs for arm in arms) else Path("report")


def about_options(
    arguments: argparse.Namespace, arms: list[Arm], contrasts: dict[str, Contrast]
) -> Iterator[str]:
    """Those that cannot do what they ask."""
    for text, contrast in contrasts.items():
        if not is_balanced(contrast):
            yield f"The weights of `{text}` do not add up to 0, so it is no difference."
        if obstacle := obstacle_to(contrast):
            yield f"The arms of `{text}` get no verdict: {obstacle}."
    untested = [arm.name for arm in arms if arm.status != "done" or len(arm.runs) < 2]
    if arguments.target and untested:
        yield f"--target needs two runs or more, all finished, so it does not test {', '.join(untested)}."
    if arguments.log_tokens_per_step and not any(arm.of_logs for arm in arms):
        yield "--log-tokens-per-step changes nothing: no arm is another trainer's log."
    if arguments.trainer and all(arm.of_logs for arm in arms):
        yield "--trainer changes nothing: a log has no model to inspect."


def earlier_plots(folder: Path) -> set[Path]:
    """Those that the folder's report shows. Whatever else is in plots/ is the user's."""
    page = folder / "report.md"
    text = page.read_text(errors="replace") if page.exists() and (folder / "summary.json").exists() else ""
    names = re.findall(r"^!\[.*\]\(plots/(\w+)\.png\)$", text, re.MULTILINE)
    return {folder / "plots" / f"{name}.{form}" for name in names for form in ("png", "svg")}


def write_report(folder: Path, pages: dict[str, str], plots: list[Plot]) -> None:
    """An earlier report's other plots go last, so that they are not taken for this one's."""
    contents: dict[Path, str | bytes] = {folder / name: text for name, text in pages.items()}
    for plot in plots:
        contents |= {folder / f"plots/{plot.name}.png": plot.png, folder / f"plots/{plot.name}.svg": plot.svg}
    stale = earlier_plots(folder) - set(contents)
    (folder / "plots").mkdir(parents=True, exist_ok=True)
    write_together(contents)
    for path in stale:
        path.unlink(missing_ok=True)


def command_report(arguments: argparse.Namespace) -> None:
    arms = with_measure_chosen(find_arms(arguments.paths, arguments.baseline, arguments.log_tokens_per_step))
    contrasts = {text: parse_contrast(text, arms) for text in arguments.contrast}
    if arguments.trainer is not None:
        find_trainer(arguments.trainer)

    warnings = [*caveats_of(arms), *inspect_arms(arms, arguments.trainer), *remember_seeds(arms)]
    warnings += about_options(arguments, arms, contrasts)
    summary = summarise(arms, contrasts, arguments.target)
    summary |= {"exploratory": is_exploratory(arms), "warnings": warnings}
    tables, plots = tables_of(summary), [*loss_plots(arms, summary), *inspection_plots(arms, summary)]

    out: Path = arguments.out or output_folder(arguments.paths, arms)
    pages = {
        "summary.json": as_json(summary),
        "report.md": as_markdown(summary, tables, plots),
        "report.html": as_html(summary, tables, plots),
    }
    write_report(out, pages, plots)
    answer(f"{as_text(summary, tables)}\n\nThe report is {out / 'report.html'}")
