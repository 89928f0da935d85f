"""The Hydra application, which composes the options and launches the jobs."""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from importlib import import_module
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, OverrideParseException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from hybjax.cli.arguments import find_explicit_options, reject_unused_options
from hybjax.cli.jobs import CommandJob
from hybjax.cli.options import CommandOptions
from hybjax.cli.terminal import capture_warnings, exit_on_user_error


def _resolve_output_directory(options: CommandOptions) -> Path:
    settings = HydraConfig.get()
    if settings.mode == RunMode.MULTIRUN:
        return Path(settings.runtime.output_dir)
    if options.output is not None:
        return Path(options.output).expanduser()
    if settings.run.dir != ".":
        return Path(settings.runtime.output_dir)
    return Path("outputs", f"{datetime.now():%Y-%m-%d/%H-%M-%S-%f}")


def _resolve_sweep_directory(output: str | None, default: str) -> str:
    return default if output is None else os.path.expanduser(output)


@contextmanager
def _patch_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def _patch_environment(name: str, value: str) -> Iterator[None]:
    original = os.environ.get(name)
    os.environ[name] = value
    try:
        yield
    finally:
        if original is None:
            del os.environ[name]
        else:
            os.environ[name] = original


@contextmanager
def _patch_process(arguments: Sequence[str]) -> Iterator[None]:
    """Set the process state that Hydra reads, and restore it on exit."""
    with ExitStack() as stack:
        enter = stack.enter_context
        enter(_patch_attribute(sys, "argv", ["hybjax", *arguments]))
        # Hydra then propagates errors instead of printing their tracebacks.
        enter(_patch_environment("HYDRA_FULL_ERROR", "1"))
        # Jobs that share a GPU must not each preallocate most of its memory.
        preallocate = "XLA_PYTHON_CLIENT_PREALLOCATE"
        enter(_patch_environment(preallocate, os.environ.get(preallocate, "false")))
        if hasattr(argparse.ArgumentParser, "_check_help"):
            # From Python 3.14, argparse rejects a help text that Hydra builds lazily.
            enter(
                _patch_attribute(
                    argparse._ActionsContainer, "_check_help", lambda *_: None
                )
            )
        yield


def _format_hydra_error(error: Exception) -> str:
    if isinstance(error, OverrideParseException):
        key, equals, value = error.override.partition("=")
        if not equals:
            return f"{key!r} is not name=value. Quote an option that contains spaces."
        return (
            f"Cannot read {error.override}. Put text with symbols in double quotes, "
            f"and the whole option in single ones: '{key}=\"{value}\"'"
        )
    cause = error.__cause__ if isinstance(error.__cause__, Exception) else None
    text = str(error).split("Config search path:")[0].split("full_key: ")[0]
    if isinstance(error, OmegaConfBaseException):
        return f"{error.full_key}: {text}"
    if isinstance(cause, OmegaConfBaseException) and "Error merging" in text:
        return f"{text.rpartition('override ')[2]}: {str(cause).splitlines()[0]}"
    if "Could not override 'estimator." in text:
        return f"{text} If estimator is auto, name one, as in estimator=ridge."
    if "Could not override 'method." in text:
        setting = text.split("'")[1]
        return (
            f"This method has no {setting}. Name the method that has it, as in "
            "method=hyb. --cfg job shows a method's settings."
        )
    return text


@contextmanager
def _convert_hydra_errors() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise ValueError(_format_hydra_error(error)) from error


def dispatch_job(config: DictConfig) -> None:
    """Run the job that ``config`` describes, possibly in a launcher's subprocess."""
    with (
        exit_on_user_error(),
        _convert_hydra_errors(),
        capture_warnings() as user_warnings,
    ):
        options = cast(CommandOptions, OmegaConf.to_object(config))
        task_overrides = OmegaConf.to_container(
            HydraConfig.get().overrides.task, resolve=False
        )
        overrides = cast(list[str], task_overrides)
        reject_unused_options(overrides, options)
        job = CommandJob(
            options,
            _resolve_output_directory(options),
            find_explicit_options(overrides, options),
            user_warnings,
        )
        import_module(f"hybjax.cli.jobs.{options.job}").run_job(job)


def launch_jobs(arguments: Sequence[str]) -> None:
    """Compose the options from the quoted ``arguments``, and run each job."""
    ConfigStore.instance().store("hybjax_options", CommandOptions)
    OmegaConf.register_new_resolver(
        "hybjax_sweep", _resolve_sweep_directory, replace=True
    )
    with _patch_process(arguments), _convert_hydra_errors():
        hydra.main("pkg://hybjax.conf", "config", version_base="1.3")(dispatch_job)()
