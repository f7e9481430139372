"""Template stores in Zarr."""
