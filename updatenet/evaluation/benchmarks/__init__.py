"""One file per benchmark: its metrics and its result file format."""
