"""The fast paths of the box parser give the values of `float`, and accept nothing else."""

import numpy as np
import pytest

from updatenet import UpdateNetError
from updatenet.data.boxfiles import BOX, read_rows
from updatenet.data.location import Location


def parse_rows(tmp_path, rows):
    (tmp_path / "boxes.txt").write_text("".join(",".join(row) + "\n" for row in rows))
    return read_rows(Location(tmp_path / "boxes.txt"), (BOX,), saturate=True).values.tolist()


@pytest.mark.parametrize("decimal_count", [0, 1, 2, 4, 9, 10, 17])
def test_fixed_point_numbers_are_exact(tmp_path, decimal_count):
    rng = np.random.default_rng(0)
    values = rng.uniform(-1, 1, (200, 4)) * 10.0 ** rng.integers(0, 7, (200, 4))
    rows = [[f"{value:.{decimal_count}f}" for value in row] for row in values]
    assert parse_rows(tmp_path, rows) == [list(map(float, row)) for row in rows]


@pytest.mark.parametrize("column", range(4))
@pytest.mark.parametrize("row_index", range(2))
@pytest.mark.parametrize(
    "field", ["7", "7.", "7.5", "7.125", ".25", "-.25", "7.25e1", "9" * 30 + ".00"]
)
def test_one_field_in_another_format_is_exact(tmp_path, field, row_index, column):
    rows = [["10.25"] * 4 for _ in range(2)]
    rows[row_index][column] = field
    expected = [[min(float(text), 1e6) for text in row] for row in rows]
    assert parse_rows(tmp_path, rows) == expected


@pytest.mark.parametrize(
    ("valid", "invalid"),
    [
        ("10.25", ".-5"),
        ("10.25", "1.-5"),
        ("10.25", "1-0.25"),
        ("10.", "."),
        ("10.", "-."),
        ("10", "-"),
    ],
)
@pytest.mark.parametrize("column", [0, 3])
def test_a_malformed_field_is_rejected(tmp_path, valid, invalid, column):
    rows = [[valid] * 4 for _ in range(2)]
    rows[1][column] = invalid
    with pytest.raises(UpdateNetError, match="line 2"):
        parse_rows(tmp_path, rows)
