"""What TensorBoard reads from the engine's logs is what it reads from PyTorch's."""

import importlib
import io

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from autograd_core.utils.tensorboard import SummaryWriter
from tests.autograd_core.oracle import assert_agree


def _writer(torch, folder, **options):
    return importlib.import_module(f"{torch.__name__}.utils.tensorboard").SummaryWriter(
        folder, **options
    )


def _read(folder):
    return EventAccumulator(str(folder)).Reload()


def _scalars(folder, tag):
    return [(each.step, each.value) for each in _read(folder).Scalars(tag)]


def test_each_kind_of_record(tmp_path):
    def program(torch):
        folder = tmp_path / torch.__name__
        with _writer(torch, folder) as writer:
            writer.add_scalar("loss", torch.tensor(0.5, requires_grad=True) * 3, 7)
            writer.add_scalar("loss", np.float32(2), 8)
            writer.add_scalars("both/losses", {"train": 1, "test": 2.5}, 3)
            writer.add_text("note", "naïve <b>", 1)
            writer.add_histogram("weights", torch.arange(-5.0, 9) ** 3)
            writer.add_histogram("weights", torch.arange(9), 1, bins=3)
            writer.add_image("picture", torch.rand(3, 2, 4))
            writer.add_image("picture", torch.arange(6).view(2, 3).byte(), 1, dataformats="HW")
            writer.add_images("picture", torch.rand(11, 1, 2, 3), 2)
            writer.add_hparams({"lr": 0.1, "name": "a"}, {"accuracy": 0.75}, run_name="trial")
        log = _read(folder)
        pictures = [Image.open(io.BytesIO(x.encoded_image_string)) for x in log.Images("picture")]
        return (
            _scalars(folder, "loss"),
            _scalars(folder / "both_losses_test", "both/losses"),
            _scalars(folder / "trial", "accuracy"),
            "_hparams_/session_start_info" in _read(folder / "trial").PluginTagToContent("hparams"),
            list(log.Tensors("note/text_summary")[0].tensor_proto.string_val),
            [vars(each.histogram_value) for each in _all_histograms(folder)],
            [np.asarray(each).tolist() for each in pictures],
        )

    assert_agree(program)


def _all_histograms(folder):
    return EventAccumulator(str(folder), {"histograms": 0}).Reload().Histograms("weights")


def test_a_restarted_run_hides_the_steps_that_it_repeats(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        for step in range(4):
            writer.add_scalar("loss", 1.0, step)
    with SummaryWriter(tmp_path, purge_step=2, filename_suffix=".later") as writer:
        writer.add_scalar("loss", 5.0, 2)
    assert _scalars(tmp_path, "loss") == [(0, 1.0), (1, 1.0), (2, 5.0)]


def test_a_graph_is_refused(tmp_path):
    with (
        SummaryWriter(tmp_path) as writer,
        pytest.raises(NotImplementedError, match="not supported"),
    ):
        writer.add_graph(None)
