"""Runs a compiled tracking step with NumPy, OpenCV and OpenVINO. It never imports torch."""
