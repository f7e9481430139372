"""Reading and formatting the records of completed studies, without importing DVC."""

from pathlib import Path

from updatenet.evaluation.tables import Record, format_points, get_gain
from updatenet.support.files import read_json

TABLE_DIRECTORY = Path("studies")
RECORD_DIRECTORY = Path("metrics/studies")  # the report stage depends on metrics/
METRICS = ("eao", "accuracy", "robustness")
_SETTING_HEADINGS = {"update": "update", "rate": "rate", "skip": "skip", "stage": "K"}


def read_study_records() -> list[Record]:
    """Return the record of each completed study of the workspace in the working directory."""
    return [read_json(path) for path in sorted(RECORD_DIRECTORY.glob("[!.]*.json"))]


def format_study_rows(record: Record) -> list[dict[str, str]]:
    """Return the table's cells by heading, without the settings that no row has."""
    rows, table = record["rows"], []
    keys = [key for key in _SETTING_HEADINGS if any(row[key] is not None for row in rows)]
    gain_heading = f"EAO gain over {record['baseline']} in points [95% interval]"
    for row in rows:
        cells = {_SETTING_HEADINGS[key]: "" if row[key] is None else str(row[key]) for key in keys}
        cells |= {key: "n/a" if row[key] is None else f"{row[key]:.4f}" for key in METRICS}
        gain = format_points(*get_gain(row, "eao"))
        cells[gain_heading] = "baseline" if row["result"] == record["baseline"] else gain
        table.append(cells)
    return table


def format_latex_table(rows: list[dict[str, str]]) -> str:
    """Return a booktabs `tabular`, with LaTeX's special characters escaped."""
    import pandas as pd  # takes a third of a second

    styler = pd.DataFrame(rows).style.hide(axis="index").format(escape="latex")
    return styler.format_index(escape="latex", axis="columns").to_latex(hrules=True)
