"""The `updatenet` command. Each command imports what it needs when run, so `--help` is instant."""

import atexit
import gc
import io
import sys
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from updatenet.cli import (
    checking,
    evaluating,
    exporting,
    generating,
    pretraining,
    scoring,
    studying,
    tracking,
    trax,
    viewing,
    workspace,
)
from updatenet.support.errors import UpdateNetError, handle_cli_errors


class _Command(TyperCommand):
    """Rejects conflicting values of a single-valued option, of which Typer keeps the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = {
            name: parameter
            for parameter in self.params
            if isinstance(parameter, TyperOption) and not parameter.is_flag
            for name in parameter.opts
        }
        values: dict[TyperOption, str] = {}
        tokens = iter(args)
        while (token := next(tokens, "--")) != "--":
            name, has_value, value = token.partition("=")
            if option := options.get(name):
                value = value if has_value else next(tokens, "")
                if not option.multiple and values.setdefault(option, value) != value:
                    raise UpdateNetError(
                        f"{name} takes one value, but was given {values[option]} and {value}"
                    )
        return super().parse_args(ctx, args)


app = typer.Typer(
    help="Learn, choose and score template update rules for Siamese trackers.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    workspace.init,
    workspace.link,
    tracking.track,
    exporting.export,
    trax.trax,
    evaluating.evaluate,
    scoring.score,
    checking.check,
    viewing.inspect,
    viewing.report,
    studying.study,
    generating.generate,
    pretraining.pretrain,
):
    app.command(cls=_Command)(command)


def _skip_final_collection() -> None:
    """Save the 60 ms that it takes to visit every module. Triton would report that as leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    atexit.register(_skip_final_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for non-UTF-8 file names
    with handle_cli_errors():
        app()
