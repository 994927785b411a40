"""A report as plain text, Markdown and HTML. An arm's name may be anything, and stays text in each."""

import base64
import re
import textwrap
from html import escape

from comparing.drawing import Plot
from comparing.files import Json
from comparing.tables import Table

EXPLORATORY = (
    "Exploratory: seeds were added after a report, which makes false verdicts likelier than p says. "
    "Confirm a finding in a new study whose size is fixed beforehand."
)


def warnings_of(summary: Json) -> list[str]:
    return ([EXPLORATORY] if summary["exploratory"] else []) + list(summary["warnings"])


def title_of(summary: Json) -> str:
    return (
        f"{'Exploratory comparison' if summary['exploratory'] else 'Comparison'} with {summary['baseline']}"
    )


def devices_of(summary: Json) -> str:
    return f"Trained on {'; '.join(summary['devices'])}." if summary["devices"] else ""


def is_text(head: str) -> bool:
    """Numbers are set to the right, and text to the left."""
    return head in ("arm", "sum", "verdict")


# ---- The terminal


def printable(text: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in text)


def table_as_text(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(table.heads, *table.rows, strict=True)]
    lines = [
        "  ".join(
            printable(cell).ljust(width) if is_text(head) else cell.rjust(width)
            for cell, head, width in zip(row, table.heads, widths, strict=True)
        ).rstrip()
        for row in [table.heads, *table.rows]
    ]
    return "\n".join([table.title, *lines, *textwrap.wrap(printable(table.note), 110)])


def as_text(summary: Json, tables: list[Table]) -> str:
    """In reverse, so that the answer is what stays in sight."""
    warnings = "\n".join(f"warning: {printable(warning)}" for warning in warnings_of(summary))
    return "\n\n".join(filter(None, [*map(table_as_text, reversed(tables)), warnings]))


# ---- Markdown


def plain(text: str) -> str:
    return escape(re.sub(r"([\\`*_\[\]|$~])", r"\\\1", printable(text)), quote=False)


def table_as_markdown(table: Table) -> str:
    heads, *rows = ("| " + " | ".join(map(plain, row)) + " |" for row in [table.heads, *table.rows])
    rule = "|" + "".join("---|" if is_text(head) else "--:|" for head in table.heads)
    return "\n".join([f"## {table.title}", "", heads, rule, *rows, "", plain(table.note)])


def as_markdown(summary: Json, tables: list[Table], plots: list[Plot]) -> str:
    parts = [f"# {plain(title_of(summary))}", plain(devices_of(summary))]
    parts += [f"> **Warning.** {plain(warning)}" for warning in warnings_of(summary)]
    parts += map(table_as_markdown, tables)
    parts += [
        f"## {plot.title}\n\n![{plot.title}](plots/{plot.name}.png)\n\n{plain(plot.note)}" for plot in plots
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


# ---- HTML

STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; max-width: 68em; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 2em; font-size: 1.2em }
.scrolls { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .7em; text-align: right; white-space: nowrap; border-bottom: 1px solid #ddd }
.text { text-align: left }
.note { color: #555 }
.warning { border-left: 4px solid #e69f00; background: #fdf5e5; padding: .4em .8em }
img { max-width: 100% }
"""


def table_as_html(table: Table) -> str:
    def row_as_html(row: list[str], tag: str) -> str:
        starts = [f'<{tag} class="text">' if is_text(head) else f"<{tag}>" for head in table.heads]
        return (
            "<tr>"
            + "".join(f"{start}{escape(cell)}</{tag}>" for start, cell in zip(starts, row, strict=True))
            + "</tr>"
        )

    rows = "\n".join([row_as_html(table.heads, "th"), *(row_as_html(row, "td") for row in table.rows)])
    return section(table.title, f'<div class="scrolls"><table>\n{rows}\n</table></div>', table.note)


def plot_as_html(plot: Plot) -> str:
    source = f"data:image/svg+xml;base64,{base64.b64encode(plot.svg).decode()}"
    return section(plot.title, f'<img alt="{escape(plot.title)}" src="{source}">', plot.note)


def section(title: str, body: str, note: str) -> str:
    return f'<h2>{escape(title)}</h2>\n{body}\n<p class="note">{escape(note)}</p>'


def as_html(summary: Json, tables: list[Table], plots: list[Plot]) -> str:
    title = escape(title_of(summary))
    parts = [
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title>\n<style>{STYLE}</style>\n<h1>{title}</h1>",
        f'<p class="note">{escape(devices_of(summary))}</p>',
        *(f'<p class="warning">{escape(warning)}</p>' for warning in warnings_of(summary)),
        *map(table_as_html, tables),
        *map(plot_as_html, plots),
        "</html>\n",
    ]
    return "\n".join(parts)
