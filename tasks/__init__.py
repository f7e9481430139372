"""One thin module for each stage of dvc.yaml."""

import gc
import os

# Imports allocate many long-lived objects, and garbage collection over them takes a fifth of a
# short stage. `load_workspace_params` freezes them and enables collection again.
gc.disable()
# By default torch's threads spin for milliseconds between operators. Beside another process, such
# as a concurrent stage, they spin for a descheduled thread, and training takes five times the CPU.
os.environ.setdefault("GOMP_SPINCOUNT", "2000")
