"""Prefect flows. They run DVC's graph, and describe no graph of their own."""

import os

from updatenet.pipeline.environment import NO_TELEMETRY

# Prefect reads these when it is imported.
for _name, _value in NO_TELEMETRY.items():
    os.environ.setdefault(_name, _value)
