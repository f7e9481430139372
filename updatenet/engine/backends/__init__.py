"""The back ends, which execute programs: `cpu` one target at a time, `cuda` in batches."""
