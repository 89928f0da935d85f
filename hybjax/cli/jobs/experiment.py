"""The ``experiment=`` job: record its provenance, run it, and print its summary."""

import json

from hybjax.cli.io.provenance import collect_provenance
from hybjax.cli.jobs import CommandJob, comparison, fbeta
from hybjax.cli.terminal import print_output
from hybjax.storage import write_csv, write_json

_RUNNERS = {"fbeta": fbeta.run_study, "comparison": comparison.run_comparison}


def run_job(job: CommandJob) -> None:
    """Run the study in ``job.options.experiment``, and write it to ``job.output``."""
    options, settings = job.options, job.options.experiment
    record_path = job.output / "run.json"
    earlier = (
        json.loads(record_path.read_text(encoding="utf-8"))
        if record_path.exists()
        else []
    )
    write_json(record_path, [*earlier, collect_provenance(options)])
    summary = _RUNNERS[settings["kind"]](
        settings,
        options,
        job.output,
        shard=(settings["shard"], settings["n_shards"]),
        first_seed=options.seed,
        verbose=options.progress,
    )
    write_csv(job.output / "summary.csv", summary)
    displayed = summary.drop(
        columns=[name for name in summary if name.startswith("best_")]
    )
    print_output(displayed.to_string(index=False, float_format="%.4g"))
    print_output(f"\nThe runs, tables and figures are in {job.output}")
