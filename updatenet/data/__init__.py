"""Annotated video: layouts, frame sources, boxes and generated clips."""
