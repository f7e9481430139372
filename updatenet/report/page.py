"""The report as one offline page, with each figure and table also in a file of its own."""

import base64
import io
import tempfile
import warnings
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from updatenet.evaluation.tables import Record
from updatenet.pipeline.study_records import TABLE_DIRECTORY, format_latex_table, read_study_records
from updatenet.report.data import ReportData
from updatenet.report.provenance import describe_provenance
from updatenet.report.section import Section, TableRows
from updatenet.report.sections import iter_sections
from updatenet.report.study_section import build_study_section
from updatenet.report.style import apply_style
from updatenet.support.files import write_atomically, write_csv, write_text


def write_report(report_data: ReportData, directory: Path) -> None:
    """Write index.html, figures/ and tables/ into the empty or missing `directory`."""
    sections = chain(iter_sections(report_data), map(build_study_section, read_study_records()))
    provenance = describe_provenance(report_data)
    _write_page(sections, directory, report_data=report_data, provenance=provenance)


def write_study_page(record: Record, workspace: Path) -> None:
    """Write studies/NAME.html, with the section of the study `record`. It needs no other stage."""
    with tempfile.TemporaryDirectory() as directory:
        _write_page(map(build_study_section, [record]), Path(directory))
        page = Path(directory, "index.html").read_text("utf-8")
    write_text(workspace / TABLE_DIRECTORY / f"{record['name']}.html", page)


def _write_page(lazy_sections: Iterable[Section], directory: Path, **header: Any) -> None:
    with apply_style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # captions contain such names in full
        sections = list(lazy_sections)  # creates the figures, with the style applied
        images = {
            name: _save_figure(figure, directory / "figures" / name)
            for section in sections
            for name, (_, figure) in section.figures.items()
        }
    for section in sections:
        for name, (_, rows) in section.tables.items():
            _save_table(rows, directory / "tables" / name)
    templates = Environment(loader=PackageLoader("updatenet", "report"), autoescape=True)
    page = templates.get_template("page.html").render(sections=sections, images=images, **header)
    write_text(directory / "index.html", page)


def replace_stage_report(report_data: ReportData, directory: Path) -> None:
    """Overwrite the files in `directory`, which is the output of the pipeline's report stage."""
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=directory.parent) as staging:
        write_report(report_data, Path(staging))
        for path in list(filter(Path.is_file, Path(staging).rglob("*"))):
            # A rename replaces a link into DVC's cache, instead of writing through it.
            destination = directory / path.relative_to(staging)
            destination.parent.mkdir(parents=True, exist_ok=True)
            path.replace(destination)


def _save_figure(figure: Figure, stem: Path) -> str:
    """Write the PDF and the PNG, and return an SVG's data URL."""
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # laid out once, not for each format
    for suffix, metadata in {".pdf": {"CreationDate": None}, ".png": {}}.items():
        with write_atomically(stem.with_suffix(suffix)) as partial:
            figure.savefig(partial, metadata=metadata)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def _save_table(rows: TableRows, stem: Path) -> None:
    write_csv(stem.with_suffix(".csv"), rows)
    write_text(stem.with_suffix(".tex"), format_latex_table(rows))
