"""Start a Prefect server on loopback and serve the flows from it: `python -m flows.serve`."""

import os
import signal
import socket
import subprocess
import time
from argparse import ArgumentParser
from typing import Any

from updatenet.pipeline.processes import start_module
from updatenet.support.errors import UpdateNetError, handle_cli_errors

HOST = "127.0.0.1"
START_TIMEOUT_SECONDS = 180


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def serve_flows(port: int) -> None:
    if _is_listening(port):
        raise UpdateNetError(f"port {port} is in use; choose another with --port")
    os.environ["PREFECT_API_URL"] = f"http://{HOST}:{port}/api"  # read when Prefect is imported
    os.environ.setdefault("PREFECT_RUNNER_POLL_FREQUENCY", "2")  # seconds until a run is picked up
    command = "prefect", "server", "start", "--host", HOST, "--port", str(port)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # In its own process group, the server outlasts Ctrl-C and records the runs that this ends.
    with start_module(command, stdout=subprocess.DEVNULL) as server:
        try:
            from prefect import serve

            from flows.study import run_study
            from flows.train_stages import train_stages

            deadline = time.monotonic() + START_TIMEOUT_SECONDS
            while not _is_listening(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise OSError("the Prefect server did not start")
                time.sleep(0.2)
            print(
                f"The UI is at http://{HOST}:{port}. To start a run:\n"
                f"  export PREFECT_API_URL={os.environ['PREFECT_API_URL']}\n"
                "  prefect deployment run train-stages/train-stages",
                flush=True,
            )
            deployments: list[Any] = [
                flow.to_deployment(flow.name) for flow in (train_stages, run_study)
            ]
            serve(*deployments, limit=1, print_starting_message=False)
        finally:
            server.terminate()
            server.wait()


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=4200)
    with handle_cli_errors():
        serve_flows(parser.parse_args().port)
