"""The entry point. Help and unknown options are handled before any library loads."""

import os
import sys
from collections.abc import Sequence

from hybjax import __version__
from hybjax.cli.arguments import quote_arguments
from hybjax.cli.terminal import exit_on_user_error, print_output
from hybjax.cli.usage import format_usage

_INTERRUPT_EXIT_CODE = 130  # the shell's convention


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command with ``arguments``, which default to ``sys.argv[1:]``."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if {"--help", "-h"} & set(arguments):
        return print_output(format_usage())
    if "--version" in arguments:
        return print_output(f"hybjax {__version__}")
    try:
        with exit_on_user_error():
            quoted_arguments = quote_arguments(arguments)
            from hybjax.cli.hydra_app import launch_jobs

            launch_jobs(quoted_arguments)
    except SystemExit as system_exit:
        if system_exit.__cause__ and os.environ.get("HYDRA_FULL_ERROR") == "1":
            raise system_exit.__cause__ from None
        raise
    except KeyboardInterrupt:
        sys.exit(_INTERRUPT_EXIT_CODE)
