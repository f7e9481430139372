"""Hash the source files of each stage, so that an edit reruns only the stages that it affects."""

from tasks.stage import load_workspace_params
from updatenet.pipeline.dependencies import STAGE_SOURCES, write_fingerprint
from updatenet.support.errors import handle_cli_errors


def main() -> None:
    with handle_cli_errors():
        params = load_workspace_params()
        for stage in STAGE_SOURCES:
            write_fingerprint(stage, params)


if __name__ == "__main__":
    main()
