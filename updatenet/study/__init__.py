"""The paper's studies, as DVC experiments and one table.

A scheduler makes these calls, while it holds `pipeline.graph.lock_workspace`:

    study = plan_study(workspace, "table1")
    prepare_study(study)                # the stores and tracks that the variants share
    for variant in study.variants:      # in any order, or at once in threads or processes
        run_variant(study, variant)
    record = write_study_table(study)   # `format_study_rows(record)` gives the cells

`prepare_study` and `run_variant` do their work in subprocesses, and can be repeated after a failure
or a kill: they resume. No call imports torch or changes the working directory, and none modifies
the workspace's params.yaml or outputs. Bad input raises `UpdateNetError`; any other failure raises
`OSError`, and is worth a retry.
"""

from updatenet.pipeline.study_records import format_study_rows
from updatenet.study.planning import STUDY_NAMES, Study, Variant, plan_study
from updatenet.study.running import prepare_study, run_variant
from updatenet.study.table import write_study_table

__all__ = [
    "STUDY_NAMES",
    "Study",
    "Variant",
    "format_study_rows",
    "plan_study",
    "prepare_study",
    "run_variant",
    "write_study_table",
]
