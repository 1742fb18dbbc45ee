"""The table of ops: what a call's name says about it. Both engines use PyTorch's names.

An op has one row, under its plain name: `div_` and `_foreach_div_` share the row of `div`. A
trailing underscore means that the op writes its first argument. An op with no row has no traits.
"""

import functools
import re
from dataclasses import dataclass, replace
from enum import Enum, auto

from autograd_diagnosis.model.words import SPOKEN_OPS


class Writes(Enum):
    """Which arguments an op writes, apart from `out=` and `inplace=True`."""

    FIRST = auto()
    ANY = auto()  # The op is opaque, as a TorchScript function is.
    RENORMED_WEIGHT = auto()
    RUNNING_STATISTICS = auto()


@dataclass(frozen=True, slots=True)
class Op:
    """One row of the table."""

    name: str = ""
    plain: str = ""
    writes: Writes | None = None
    skips_version: bool = False  # Its write does not count as a new version.
    fills: bool = False  # It replaces its target without reading it.
    is_compiled: bool = False
    has_lanes: bool = False  # It works on lists of tensors, each position on its own.
    is_collective: bool = False  # It fills its target with values from other processes.
    changes_flag: bool = False  # It sets `requires_grad` on its operand.
    views: bool = False
    splits: bool = False  # It returns several views.
    aliases: bool = False  # It returns the same memory without the graph.
    enters: bool = False  # Values come in from Python or NumPy.
    exits: bool = False  # Values leave for Python or NumPy.
    shares_with_numpy: bool = False
    exposes_memory: bool = False  # It gives a pointer, through which a kernel may write.
    makes_leaf: bool = False
    reads_first_only: bool = False  # Its other tensors give only a shape, dtype or device.
    reads_no_tensor: bool = False
    is_uninitialised: bool = False
    draws: bool = False  # It takes numbers from a random stream.
    is_elementwise: bool = False
    stays_finite: bool = False  # From finite values, neither it nor its backward makes others.
    selects: bool = False  # Each element of its result is an element of its first operand.
    tests_values: bool = False  # It asks whether values are finite.
    can_replace_nan: bool = False  # It is a usual way to replace a NaN.
    is_flat: bool = False  # Its slope is zero everywhere.
    saturates: bool = False  # Its slope can be exactly zero for a whole input.
    combines: bool = False  # It is arithmetic between two tensors that it broadcasts.
    is_linear: bool = False  # It adds, scales or averages, as is done to the terms of a loss.
    is_loss: bool = False
    reduces: bool = False  # It reduces dimensions, and keeps them with size 1 if given `keepdim`.

    @property
    def spoken(self) -> str:
        """The op's name in a sentence."""
        return SPOKEN_OPS.get(self.name, self.name)


SUMS = ("add", "sub", "subtract")  # By their plain names.

_UNVERSIONED = Op(writes=Writes.FIRST, skips_version=True)
_MATH = Op(is_elementwise=True)

ROWS: list[tuple[Op, str]] = [
    # These write.
    (Op(writes=Writes.FIRST, can_replace_nan=True), "__setitem__"),
    (Op(writes=Writes.RENORMED_WEIGHT), "embedding embedding_bag"),
    (Op(writes=Writes.RUNNING_STATISTICS, skips_version=True), "batch_norm instance_norm"),
    (replace(_UNVERSIONED, is_elementwise=True), "step"),
    (_UNVERSIONED, "apply_ map_ map2_"),
    (replace(_UNVERSIONED, fills=True), "set_data"),
    (
        replace(_UNVERSIONED, is_collective=True),
        """all_gather all_gather_into_tensor all_gather_single all_reduce all_reduce_coalesced
        all_to_all all_to_all_single broadcast irecv recv reduce reduce_scatter
        reduce_scatter_single reduce_scatter_tensor""",
    ),
    (Op(writes=Writes.ANY, is_collective=True), "broadcast_coalesced"),
    (Op(fills=True), "normal random set uniform zero"),
    (Op(fills=True, is_elementwise=True), "copy fill"),
    (Op(is_uninitialised=True, writes=Writes.FIRST), "resize_ resize_as_"),
    # These end in an underscore, but write no values.
    (Op(changes_flag=True, makes_leaf=True), "requires_grad_"),
    (Op(changes_flag=True), "detach_"),
    (Op(), "rename_ share_memory_"),
    # These make views.
    (
        Op(views=True, stays_finite=True),
        "T flatten mT permute reshape squeeze t transpose unflatten unsqueeze view",
    ),
    (Op(views=True, selects=True), "__getitem__"),
    (Op(views=True), "diagonal expand movedim narrow select unfold"),
    (Op(views=True, reads_first_only=True), "expand_as reshape_as view_as"),
    (
        Op(views=True, splits=True),
        "__iter__ chunk split split_with_sizes tensor_split unbind",
    ),
    # These leave the graph, or bring values in.
    (Op(aliases=True), "data detach"),
    (Op(makes_leaf=True), "Parameter"),
    (Op(enters=True), "Tensor new_tensor tensor"),
    (Op(enters=True, shares_with_numpy=True), "as_tensor asarray from_numpy frombuffer"),
    (Op(exits=True), "__float__ __int__ item tolist"),
    (Op(exits=True, shares_with_numpy=True), "__array__ numpy"),
    (Op(exposes_memory=True), "data_ptr"),
    (Op(is_uninitialised=True), "empty empty_strided"),
    (Op(is_uninitialised=True, reads_no_tensor=True), "empty_like new_empty new_empty_strided"),
    (
        Op(reads_no_tensor=True),
        "full_like new_full new_ones new_zeros ones_like rand_like randint_like randn_like "
        "zeros_like",
    ),
    # These pass no gradient, always or for some inputs.
    (
        replace(_MATH, is_flat=True),
        "ceil fix floor floor_divide heaviside round sgn sign trunc",
    ),
    (replace(_MATH, saturates=True, stays_finite=True), "relu sigmoid tanh"),
    (replace(_MATH, saturates=True, can_replace_nan=True), "clamp clamp_max clamp_min clip"),
    (Op(saturates=True), "layer_norm log_softmax normalize softmax softmin"),
    (Op(saturates=True, is_loss=True), "cross_entropy"),
    # These compute.
    (
        Op(is_loss=True),
        """cosine_embedding_loss ctc_loss gaussian_nll_loss hinge_embedding_loss margin_ranking_loss
        multi_margin_loss multilabel_margin_loss multilabel_soft_margin_loss nll_loss
        triplet_margin_loss triplet_margin_with_distance_loss""",
    ),
    (replace(_MATH, combines=True, is_linear=True), "add div divide mul multiply sub subtract"),
    (replace(_MATH, combines=True), "maximum minimum pow true_divide"),
    (Op(is_linear=True, reduces=True), "mean sum"),
    (
        Op(reduces=True),
        """all amax amin any argmax argmin logsumexp max median min nanmean nansum norm prod std var
        vector_norm""",
    ),
    (replace(_MATH, is_linear=True, stays_finite=True), "neg"),
    (
        replace(_MATH, is_loss=True, combines=True),
        """binary_cross_entropy binary_cross_entropy_with_logits huber_loss kl_div l1_loss mse_loss
        poisson_nll_loss smooth_l1_loss soft_margin_loss""",
    ),
    (replace(_MATH, can_replace_nan=True), "masked_fill nan_to_num where"),
    (replace(_MATH, stays_finite=True), "abs clone contiguous"),
    (replace(_MATH, reads_first_only=True), "to type_as"),
    (
        _MATH,
        """acos acosh addcdiv addcmul arccos arcsin arctanh asin asinh atan atan2 atanh bfloat16 cos
        cosh digamma double dropout elu erf erfinv exp exp2 expm1 float fmod gelu half hypot
        leaky_relu lerp lgamma log log10 log1p log2 log_sigmoid logaddexp logit logsigmoid
        reciprocal remainder rsqrt silu sin sinh softplus sqrt square tan type xlogy""",
    ),
    (Op(selects=True), "gather index_select masked_select take take_along_dim"),
    (Op(tests_values=True), "isfinite isinf isnan"),
]
_BY_NAME = {name: row for row, names in ROWS for name in names.split()}
# An op may draw if a word of its name begins with one of these, as in `dropout2d`.
_DRAWS = re.compile(
    r"(\b|_)(rand|dropout|bernoulli|binomial|multinomial|normal\b|uniform|exponential|geometric"
    r"|cauchy|poisson\b|gumbel|rrelu|gamma\b|dirichlet|attention|fractional|lstm|gru|rnn)"
)


@functools.lru_cache(maxsize=8192)
def op_named(name: str, is_opaque: bool = False) -> Op:
    """Return the row for a call's name. An opaque call may write any of its operands."""
    plain = name
    for prefix in ("_foreach_", "special_", "linalg_", "linalg."):
        plain = plain.removeprefix(prefix)
    is_in_place = plain.endswith("_") and not plain.endswith("__")
    row = _BY_NAME.get(plain)
    if is_in_place:
        plain = plain.removesuffix("_")
        if row is None:
            row = replace(_BY_NAME.get(plain, Op()), writes=Writes.FIRST, views=False)
    row = row or Op()
    return replace(
        row,
        name=name,
        plain=plain,
        draws=bool(_DRAWS.search(plain)),
        writes=Writes.ANY if is_opaque else row.writes,
        skips_version=row.skips_version or name.startswith("_fused_"),
        has_lanes=name == "step" or name.startswith(("_foreach_", "_fused_")),
    )
