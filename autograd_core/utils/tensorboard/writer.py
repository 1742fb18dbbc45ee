"""`SummaryWriter`, which writes TensorBoard's event files."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Mapping
from typing import Any, Self

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from autograd_core.tensor_base import is_tensor
from autograd_core.unsupported import refusal
from autograd_core.utils.tensorboard import summary


class SummaryWriter:
    """Logs scalars, text, histograms, images and hyperparameters under `log_dir`."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
    ) -> None:
        run = f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}"
        self.log_dir = log_dir or os.path.join("runs", run)
        self._file_options = max_queue, flush_secs, filename_suffix
        # By the folder under `log_dir` that each writes to.
        self._files: dict[str, Any] = {}
        self._file("")
        if purge_step is not None:
            # TensorBoard hides what an earlier run logged from this step on.
            self._write(purge_step, None, session_log=SessionLog(status=SessionLog.START))

    def get_logdir(self) -> str | os.PathLike[str]:
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        self._write(global_step, walltime, summary=summary.scalar(tag, scalar_value))

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        """Each scalar becomes a run of its own, so that they share one chart."""
        for tag, value in tag_scalar_dict.items():
            folder = f"{main_tag.replace('/', '_')}_{tag}"
            self._write(global_step, walltime, folder, summary=summary.scalar(main_tag, value))

    def add_text(
        self,
        tag: str,
        text_string: str,
        global_step: int | None = None,
        walltime: float | None = None,
    ) -> None:
        self._write(global_step, walltime, summary=text_pb(f"{tag}/text_summary", [text_string]))

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: int | None = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
    ) -> None:
        self._write(global_step, walltime, summary=summary.histogram(tag, values, bins))

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        self._write(global_step, walltime, summary=summary.image(tag, img_tensor, dataformats))

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: int | None = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        *,
        run_name: str | None = None,
        global_step: int | None = None,
    ) -> None:
        folder = run_name or str(time.time())
        settings = {
            name: value.item() if is_tensor(value) else value
            for name, value in hparam_dict.items()
            if value is not None
        }
        self._write(global_step, None, folder, summary=hparams_pb(settings))
        for tag, value in metric_dict.items():
            self._write(global_step, None, folder, summary=summary.scalar(tag, value))
        self._files.pop(folder).close()

    add_audio = refusal("SummaryWriter.add_audio")
    add_custom_scalars = refusal("SummaryWriter.add_custom_scalars")
    add_embedding = refusal("SummaryWriter.add_embedding")
    add_figure = refusal("SummaryWriter.add_figure")
    add_graph = refusal("SummaryWriter.add_graph")
    add_mesh = refusal("SummaryWriter.add_mesh")
    add_pr_curve = refusal("SummaryWriter.add_pr_curve")
    add_video = refusal("SummaryWriter.add_video")

    def flush(self) -> None:
        for file in self._files.values():
            file.flush()

    def close(self) -> None:
        """A later write opens a new file."""
        while self._files:
            self._files.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _file(self, folder: str) -> Any:
        if folder not in self._files:
            path = os.path.join(self.log_dir, folder)
            self._files[folder] = EventFileWriter(path, *self._file_options)
        return self._files[folder]

    def _write(
        self, step: int | None, walltime: float | None, folder: str = "", **content: Any
    ) -> None:
        moment = time.time() if walltime is None else walltime
        self._file(folder).add_event(Event(wall_time=moment, step=int(step or 0), **content))
