"""Summary statistics of a store, and their differences. The template arrays are not read."""

from typing import Any

import numpy as np

from updatenet.store.reader import Store

Summary = dict[str, Any]
PROVENANCE_KEYS = ("kind", "family", "tracker", "rule", "data", "hardware")
MEAN_COLUMNS = ("overlap", "accumulated_error", "current_error")


def _compute_statistics(store: Store, rows: slice) -> Summary:
    columns = {name: values[rows] for name, values in store.columns.items()}
    statistics: Summary = {"rows": len(columns["frame"])}
    if "reset" in columns:
        statistics["resets"] = int(columns["reset"].sum()) - len(np.unique(columns["sequence"]))
        scored = ~columns["reset"] & (columns["truth_row"] >= 0)
        for name in MEAN_COLUMNS:
            values = columns[name][scored & np.isfinite(columns[name])]
            statistics[name] = round(float(values.mean()), 4) if len(values) else None
    return statistics


def get_sequence_slices(store: Store) -> dict[str, slice]:
    names = store.attributes["sequences"]
    boundaries = np.searchsorted(store.columns["sequence"], np.arange(len(names) + 1)).tolist()
    return {
        name: slice(boundaries[index], boundaries[index + 1]) for index, name in enumerate(names)
    }


def summarize_store(store: Store) -> Summary:
    attributes = store.attributes
    return {
        "store": {
            **{key: attributes[key] for key in PROVENANCE_KEYS if key in attributes},
            "sequences": len(attributes["sequences"]),
            "megabytes": round(sum(attributes["files"].values()) / 1e6, 1),
            **_compute_statistics(store, slice(None)),
        },
        "sequences": {
            name: _compute_statistics(store, rows)
            for name, rows in get_sequence_slices(store).items()
        },
    }


def compare_summaries(before: Summary, after: Summary) -> Summary:
    """Return each changed value as [before, after], by descending change in overlap."""

    def list_changes(old: Summary, new: Summary) -> Summary:
        return {
            key: [old.get(key), new.get(key)] for key in old | new if old.get(key) != new.get(key)
        }

    def get_sort_key(item: tuple[str, Summary]) -> float:
        old, new = item[1].get("overlap", (0, 0))
        return -abs((new or 0) - (old or 0))

    old, new = before["sequences"], after["sequences"]
    sequences = {
        name: changes
        for name in old | new
        if (changes := list_changes(old.get(name, {}), new.get(name, {})))
    }
    return {
        "store": list_changes(before["store"], after["store"]),
        "sequences": dict(sorted(sequences.items(), key=get_sort_key)),
    }
