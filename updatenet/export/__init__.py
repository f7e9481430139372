"""Exporting a tracker and a rule as ONNX graphs, with a runtime that needs no torch."""
