"""Checks the settings of a rewind, and starts one on an engine."""

import os
from pathlib import Path
from typing import Any

from autograd_diagnosis.output.files import Format, output_file
from autograd_diagnosis.trace.adapter import Adapter
from pytest_autograd.rerun.rewind.hooks import Hooks
from pytest_autograd.rerun.rewind.rewinder import Host, Rewinder
from pytest_autograd.rerun.rewind.snapshot_file import check_resumable
from pytest_autograd.run.hooks import EngineSpec
from pytest_autograd.run.patches import Patches

File = str | os.PathLike[str] | None


def rewind_settings(rewind: bool, snapshot: File, resume: File) -> dict[str, Any]:
    """Return fields of `Settings`. A bad file raises ValueError now, not hours into the run."""
    fields: dict[str, Any] = {}
    if snapshot is not None:
        fields["snapshot"] = str(output_file(snapshot, Format.SNAPSHOT))
    if resume is not None:
        check_resumable(Path(resume))
        fields["resume"] = str(Path(resume).absolute())
    return {"rewind": True, **fields} if rewind or fields else {}


def start_rewinder(
    host: Host, engine: EngineSpec, adapter: Adapter, patches: Patches
) -> Rewinder | None:
    """Return None for an engine that cannot be rewound."""
    if engine.load_loop is None:
        remark = f"{engine.module} does not support --rewind, so it was traced in full"
        host.collector.remarks[remark] = None
        return None
    loop = engine.load_loop()
    rewinder = Rewinder(host, adapter, loop)
    # The trace comes and goes, so its patches have to lie on top of these.
    loop.install(patches, Hooks(rewinder))
    patches.callback(rewinder.stop)
    rewinder.start()
    return rewinder
