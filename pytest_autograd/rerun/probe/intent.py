"""Tells from the ops behind a dependence whether the program means it.

An assertion states the intent, and needs none of this. The probe stays silent where in doubt.
"""

import math
from collections.abc import Iterator
from typing import Any

from autograd_diagnosis.trace.engine import Tensor, is_inexact
from pytest_autograd.rerun.probe.confinement import Layout
from pytest_autograd.rerun.probe.flow import RESHAPES, OpRun, Value
from pytest_autograd.rerun.probe.rows import Source
from pytest_autograd.rerun.probe.samples import find_batch, sample_changes
from pytest_autograd.rerun.probe.search import Dependence, Search

SOFTMAXES = ("softmax", "log_softmax", "softmin")
_INDEXES = ("index", "scatter", "gather", "take", "getitem", "setitem", "embedding", "segment")
_BROADCASTS = ("expand", "expand_as", "repeat", "repeat_interleave", "tile", "broadcast_to")
_JOINS = ("cat", "concat", "concatenate")
_PRODUCTS = ("scaled_dot_product_attention", "multi_head_attention_forward", "matmul", "bmm")
_DRAWS = ("randn", "randn_like", "normal", "rand_like")
_EXTREMES = ("max", "min", "amax", "amin", "aminmax", "quantile")
_REORDERS = ("flip", "flipud", "roll", "sort", "cumsum", "logcumsumexp")
_SPREADS = ("std", "var", "std_mean", "var_mean", "sqrt", "rsqrt")
_NORMS_OF_ONE_SAMPLE = ("layernorm", "rmsnorm", "instancenorm", "groupnorm")


def means_to_mix(found: Dependence, source: Source, is_flat: bool) -> bool:
    """`is_flat` says that a sample of the input is a vector or a token, and no sequence."""
    size = len(found.change.changed)
    if _is_routing(found) or found.is_in_batch_norm or _joins_a_summary(found):
        return True
    if _standardises(found) or _keeps_running_statistics(found):
        return True
    for entry in found.entries:
        # The largest value is a quantiser's scale, or keeps an exponential finite.
        if entry.op.plain in _EXTREMES or _pools_groups(entry):
            return True
        # Vectors have no other order than the batch's. That gives negatives, mixup or risk sets.
        if is_flat and entry.op.plain in _REORDERS:
            return True
        if _follows_edges(entry, size) or _compares_pairs(entry, size, is_flat):
            return True
        is_softmax = entry.op.plain in SOFTMAXES
        # A softmax over one score for each row chooses among the rows.
        if source < Source.DRAWN and is_softmax and math.prod(entry.operands[0].shape) == size:
            return True
        # The rows may be the positions of one sequence. Even then, these ops suggest a wrong `dim`.
        is_one_sequence = is_flat or _has_no_batch(entry.operands[0].shape)
        is_mistake = is_softmax or entry.op.reduces or entry.op.plain in (*RESHAPES, "normalize")
        if source is Source.UNKNOWN and is_one_sequence and (entry.layer or not is_mistake):
            return True
    return False


def means_to_look_ahead(found: Dependence) -> bool:
    counts_tokens = any(x.op.reduces and not x.results[0].is_inexact for x in found.entries)
    return _is_routing(found) or counts_tokens or _has_an_encoder(found)


def may_be_a_graph(inputs: list[Tensor], main: int) -> bool:
    """Say whether another input may hold the edges between the rows."""
    rows = len(inputs[main])
    return any(
        tuple(each.shape) == (rows, rows) or (not is_inexact(each) and rows not in each.shape)
        for position, each in enumerate(inputs)
        if position != main and each.ndim > 1
    )


def is_sequence_first(search: Search, main: int) -> bool:
    """Say whether the model keeps apart the entries of the input's second dimension."""
    if search.subject.inputs[main].shape[1] < 2:
        return bool(search.subject.inputs[main].ndim <= 3)
    batch = find_batch(search, main, 1)
    changes = sample_changes(search, batch, False)
    return bool(batch.outputs) and search.find(changes, batch.outputs, lambda _: True) is None


def _is_routing(found: Dependence) -> bool:
    """Say whether the dependence enters through a choice, a length or a number in Python.

    That is how experts with a capacity, packed sequences and quantisation scales work.
    """
    return not found.entries or any(
        any(each.is_detached or each.is_resized for each in (*entry.operands, *entry.results))
        or all(each.layout is Layout.UNMOVED for each in entry.operands)
        or "pack_padded" in entry.op.name
        for entry in found.entries
    )


def _standardises(found: Dependence) -> bool:
    """A mean and a spread over the batch are batch norm by hand, unless the class says not."""
    entry = found.entries[0]
    name = entry.site.module.rpartition(": ")[2].lower()
    if not entry.op.reduces and entry.op.plain not in _SPREADS:
        return False
    nearby = {run.op.plain for run in _ops_on_path(found) if run.module is entry.module}
    is_norm = bool(nearby & {"sub", "subtract"}) and bool(nearby.intersection(_SPREADS))
    return is_norm and not any(word in name for word in _NORMS_OF_ONE_SAMPLE)


def _keeps_running_statistics(found: Dependence) -> bool:
    """A statistic without a graph is added to a buffer, as a normaliser of observations does."""

    def is_buffer(value: Value) -> bool:
        sources = [value, *(value.maker.operands if value.maker else ())]
        return value.layout is Layout.UNMOVED and any(x.outside is not None for x in sources)

    return any(
        run.op.plain in ("add", "lerp", "copy") and not run.results[0].has_graph
        for run in _ops_on_path(found)
        if any(map(is_buffer, run.operands))
    )


def _pools_groups(entry: OpRun) -> bool:
    """The batch was split into groups, such as a class's examples or a prompt's replies."""
    return entry.op.reduces and entry.operands[0].layout is Layout.SPLIT


def _follows_edges(entry: OpRun, size: int) -> bool:
    """Rows that meet through an index or an adjacency matrix are the nodes of a graph."""
    has_index = any(not each.is_inexact for each in entry.operands[1:])
    if has_index and any(word in entry.op.plain for word in _INDEXES):
        return True
    return any(each.shape == (size, size) and not each.has_graph for each in entry.operands)


def _compares_pairs(entry: OpRun, size: int, is_flat: bool) -> bool:
    """A batch-by-batch matrix is built on purpose, unless it is attention along the wrong axis."""
    pairs = [each.shape for each in entry.operands if each.layout is Layout.PAIRS]
    is_attention = any(len(shape) > 2 and shape[-2:] == (size, size) for shape in pairs)
    return bool(pairs) and entry.layer is None and (is_flat or not is_attention)


def _has_no_batch(shape: tuple[int, ...]) -> bool:
    return len(shape) <= 2 or 1 in shape[:2]


def _joins_a_summary(found: Dependence) -> bool:
    """A statistic of all rows is appended to each, as in a GAN's minibatch standard deviation."""
    for run in _ops_on_path(found):
        if run.op.plain in _JOINS and any(each.layout is Layout.AXIS for each in run.operands):
            spread = (each for each in run.operands if not each.layout.is_confined)
            if any(map(_is_broadcast, spread)):
                return True
    return False


def _is_broadcast(value: Value) -> bool:
    while (maker := value.maker) is not None and maker.op.plain not in _BROADCASTS:
        if not (maker.op.views or maker.op.plain in ("contiguous", "to")):
            return False
        value = maker.operands[0]
    return maker is not None


def _has_an_encoder(found: Dependence) -> bool:
    """The model encodes the whole sequence, and a decoder is given the code."""
    path, has_positions = set(found.path), found.confinement.has_axis
    recurrent = [run.number for run in _ops_on_path(found) if _is_recurrent(run.layer)]
    for run in _ops_on_path(found):
        layouts = [each.layout for each in run.operands[:2]]
        is_query_causal = layouts[:1] in ([Layout.AXIS], [Layout.MERGED], [Layout.TILED])
        if run.op.plain in _PRODUCTS and is_query_causal and layouts[1:] == [Layout.SPREAD]:
            return True  # This is cross-attention.
        for code in (each for each in run.operands if each in path and each.maker is not None):
            assert code.maker is not None
            is_inside_a_layer = run.layer is not None and code.maker.layer is run.layer
            if has_positions(code.shape[:-1]) or is_inside_a_layer:
                continue
            is_sampled = any(x.maker and x.maker.op.plain in _DRAWS for x in run.operands)
            if is_sampled or any(number >= run.number for number in recurrent):
                return True
    return False


def _is_recurrent(layer: Any) -> bool:
    return hasattr(layer, "hidden_size")


def _ops_on_path(found: Dependence) -> Iterator[OpRun]:
    return (value.maker for value in found.path if value.maker is not None)
