"""Checking that a box file's header describes the columns that are read."""

import re

_X = r"x[01]?|left|l|xmin|minx|x(tl|left|topleft|pos)|(tl|ul|topleft|left|pos)x|col(umn)?"
_Y = r"y[01]?|top|t|ymin|miny|y(tl|top|topleft|pos)|(tl|ul|topleft|top|pos)y|row"
_WIDTH = r"w|width|breite|largeur|ancho|largura|larghezza|ширина|宽度?|幅"
_HEIGHT = r"h|height|höhe|hoehe|hauteur|alto|altura|altezza|высота|高度?|高さ"
_COLUMN_PATTERNS = {
    4: [f"(gt|bb|b?box|rect|roi)?({name})(px|pixels?)?" for name in (_X, _Y, _WIDTH, _HEIGHT)],
    8: [rf"(p\d)?{axis}\d?|[a-z]{{2}}{axis}|{axis}[a-z]{{2}}" for axis in "xy" * 4],
}
# Default column names, such as a,b,c,d or Var1,Var2,..., say nothing about the format.
_PLACEHOLDERS = re.compile(r"a,b,c,d(,e,f,g,h)?|([a-z]+)[01](,\2\d)+")
_OTHER_FORMAT = re.compile(
    r"\b(c[xy]|[xy]_?c|cent(er|re)[_ ]?[xy]|[xy][_ ]?cent(er|re)|x_?(max|br)|cxcywh|xyxy|ltrb)\b",
    re.IGNORECASE,
)
_SECOND_CORNER = re.compile(r"\b(x_?2|right)\b", re.IGNORECASE)


def is_supported_header(line: str, column_count: int) -> bool:
    """Return whether `line` is a title, or names the columns x,y,w,h or x1,y1,...,x4,y4.

    Args:
        line: a comment or non-numeric line before the first row.
        column_count: the number of values per row, 4 or 8.
    """
    text = re.sub(r"\((px|pixels?)\)|\[(px|pixels?)\]", "", line.lower()).rpartition(": ")[2]
    is_delimited = bool(re.search(r"[,;\t]", text))
    fields = re.split(r"[,;\t]" if is_delimited else r"\s", text)
    names = [name for field in fields if (name := re.sub(r"[\W_]", "", field))]
    if _OTHER_FORMAT.search(line) or (column_count == 4 and _SECOND_CORNER.search(line)):
        return False
    if len(names) != column_count or _PLACEHOLDERS.fullmatch(",".join(names)):
        return True
    patterns = _COLUMN_PATTERNS[column_count]
    if all(map(re.fullmatch, patterns, names)):
        return True
    names_a_column = any(re.fullmatch(pattern, name) for pattern in patterns for name in names)
    is_prose = any(" " in field.strip() for field in fields) if is_delimited else True
    return is_prose and not names_a_column
