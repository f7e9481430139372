"""Reading an annotation tool's export, and its numeric fields, within limits."""

from updatenet.data.boxes import MAX_COORDINATE
from updatenet.data.location import Location
from updatenet.support.errors import UpdateNetError

MAX_EXPORT_BYTES = 256 << 20
MAX_FRAME_COUNT = 1_000_000


def read_export(file: Location) -> bytes:
    """Return the content of `file`, which must not exceed `MAX_EXPORT_BYTES`."""
    if file.get_size() > MAX_EXPORT_BYTES:
        raise UpdateNetError(
            f"{file}: over the limit of {MAX_EXPORT_BYTES >> 20} MB; export fewer videos per file"
        )
    return file.read_bytes()


def parse_coordinate(value: object, name: str) -> float:
    """Return `value` as a finite number, or raise a `ValueError` that names the field `name`."""
    try:
        number = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        number = float("nan")
    if not abs(number) <= MAX_COORDINATE:
        raise ValueError(f"{name} is {value!r:.40}; expected a number up to {MAX_COORDINATE:,}")
    return number


def parse_frame_number(value: object, name: str, minimum: int = 0) -> int:
    """Like `parse_coordinate`, for an integer from `minimum` to `MAX_FRAME_COUNT`."""
    number = parse_coordinate(value, name)
    if not (number.is_integer() and minimum <= number <= MAX_FRAME_COUNT):
        raise ValueError(f"{name} is {value!r:.40}; expected an integer of at least {minimum}")
    return int(number)
