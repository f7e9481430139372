"""A script for the VOT toolkit's own environment: run an experiment and print its VOT-LT scores.

Usage: python vot_toolkit.py WORKSPACE TRACKER EXPERIMENT. It calls what `vot evaluate` and
`vot analysis` call, since those commands also query GitHub for updates.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from vot.analysis import AnalysisProcessor
from vot.analysis.longterm import PrecisionRecall
from vot.experiment import run_experiment
from vot.workspace import Workspace

workspace = Workspace.load(sys.argv[1])
trackers = workspace.registry.resolve(sys.argv[2], storage=workspace.storage.substorage("results"))
experiment = workspace.stack.experiments[sys.argv[3]]
run_experiment(experiment, trackers[0], workspace.dataset)
with ThreadPoolExecutor(1) as executor, AnalysisProcessor(executor, {}):
    scores = PrecisionRecall().run(experiment, trackers, list(workspace.dataset))[0, 0]
names = "tracking_precision", "tracking_recall", "f_score"
print(json.dumps(dict(zip(names, scores, strict=True))))
