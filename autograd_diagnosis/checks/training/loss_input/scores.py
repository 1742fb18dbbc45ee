"""Finds probabilities that serve as logits, scores as log-probabilities, and a wrong class axis."""

import ast
import functools
import math
from typing import NamedTuple

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.history.record import TermOrigin
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.recorders.loss_terms import CLASS_LOSSES, LossTerms, reduction_of
from autograd_diagnosis.source.names import last_name
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.source.syntax import as_operand
from autograd_diagnosis.source.user_code import is_engine_code
from autograd_diagnosis.trace.engine import Node
from autograd_diagnosis.trace.events import Backward, Call, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.graph import nodes_behind, parents_of
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import Op, op_named
from autograd_diagnosis.trace.tables import NodeRecord

_TAKE_LOGITS = (
    *("cross_entropy", "binary_cross_entropy_with_logits"),
    *("log_softmax", "gumbel_softmax", "logsumexp"),
)
_TAKE_LOG_PROBABILITIES = ("nll_loss", "kl_div", "ctc_loss")
_PROBABILITIES = ("softmax", "sigmoid")
_CONVOLUTIONS = tuple(f"conv{kind}{n}d" for kind in ("", "_transpose") for n in (1, 2, 3))
_SCORES = (
    *("linear", "addmm", "matmul", "batch_norm", "layer_norm", *_CONVOLUTIONS),
    *("relu", "leaky_relu", "elu", "gelu", "silu", "tanh", "sigmoid"),
)
_KEEP_ORDER = (
    *("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("clone", "contiguous", "to", "float", "double", "dropout"),
)
# Probabilities that go through one of these, or through a view, are still probabilities.
_KEEP_MEANING = (
    *(*_KEEP_ORDER, "broadcast_tensors", "stack", "mean", "interpolate", "index_select"),
    *(f"{kind}avg_pool{n}d" for kind in ("", "adaptive_") for n in (1, 2, 3)),
)
_MAX_DEPTH = 12


class ClassAxis(NamedTuple):
    """Where the classes are in a tensor."""

    shape: tuple[int, ...]
    axis: int

    @property
    def size(self) -> int:
        return self.shape[self.axis]

    @property
    def stride(self) -> int:
        """How far apart two classes are in the flattened tensor. A reshape keeps this."""
        return math.prod(self.shape[self.axis + 1 :])


class Misuse(NamedTuple):
    """What is wrong with the input of one call."""

    message: str
    help: str
    maker: Site  # The op that made the values.
    is_makers_fault: bool = False
    method: str = ""  # A call of this on the loss's input is the fix.


class WrongScores(EvidenceCheck):
    """Looks back from a loss, past views and casts, to the op that made its input."""

    kinds = (Kind.LOSS_INPUT,)
    patience = 8  # Other optimizers may step between two steps on this loss.

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._terms = context.check(LossTerms)
        self._has_suspects = False
        self._trained_on: dict[TermOrigin, Misuse] = {}

    def wants(self, op: Op) -> bool:
        return op.plain in (*_TAKE_LOGITS, *_TAKE_LOG_PROBABILITIES, "linear", *_CONVOLUTIONS)

    def after_op(self, call: Call) -> None:
        if not call.records or getattr(call.results[0], "is_nested", False):
            return
        name, record, shape = call.op.plain, call.records[0], tuple(call.results[0].shape)
        if name == "linear" or name in _CONVOLUTIONS:
            record.check_data[ClassAxis] = ClassAxis(
                shape, len(shape) - 1 if name == "linear" else 1
            )
            return
        if self.engine.storage(call.operands[0]) is None:
            return
        way = self._way_back(self.engine.grad_fn(call.operands[0]))
        records = [each for node in way if (each := self.engine.record(node))]
        if not records:
            return
        if name == "log_softmax" and shape and isinstance(axis := call.argument("dim", 1), int):
            # A square matrix of similarities has classes along both axes.
            is_square = len(shape) == 2 and shape[0] == shape[1]
            if not is_square or ClassAxis in records[-1].check_data:
                record.check_data[ClassAxis] = ClassAxis(shape, axis % len(shape))
        maker = self._softmax_behind(way[-1]) or records[-1].site
        if misuse := _wrong_values(call, maker) or _wrong_axis(call, records):
            record.check_data[WrongScores] = misuse
            self._has_suspects = True

    def backward_started(self, backward: Backward) -> None:
        if not self._has_suspects or backward.record is None:
            return
        nodes = list(nodes_behind(map(self.engine.grad_fn, backward.roots)))
        for node in nodes:
            record = self.engine.record(node)
            if record is None or (misuse := record.check_data.get(WrongScores)) is None:
                continue
            if not (record.site.op == "nll_loss" and self._is_a_gather(node, nodes)):
                self._trained_on[self._terms.origin_of(record.site)] = misuse

    def before_step(self, step: OptimizerEvent) -> None:
        trained_on, self._trained_on = self._trained_on, {}
        causes = {
            self.spans.place(misuse.maker if misuse.is_makers_fault else origin.site): (
                functools.partial(self._explain, step, origin.site, misuse)
            )
            for origin, misuse in trained_on.items()
        }
        self.weigh(None, causes)

    def _way_back(self, node: Node | None) -> list[Node]:
        """Return the nodes from `node` back to the first one that gives values a new meaning."""
        way: list[Node] = []
        while node is not None and len(way) < _MAX_DEPTH and (record := self.engine.record(node)):
            way.append(node)
            op = op_named(record.site.op)
            keeps_meaning = op.views or op.plain in _KEEP_MEANING
            node = next(iter(parents_of(node)), None) if keeps_meaning else None
        return way

    def _softmax_behind(self, node: Node, depth: int = 3) -> Site | None:
        """Probabilities that are clamped, divided by a number or added up are still no logits."""
        record = self.engine.record(way[-1]) if (way := self._way_back(node)) else None
        if record is None:
            return None
        name, parents = op_named(record.site.op).plain, parents_of(way[-1])
        if name == "softmax":
            return record.site
        if not depth or len(parents) != {"clamp": 1, "clip": 1, "div": 1, "add": 2}.get(name):
            return None
        found = [self._softmax_behind(each, depth - 1) for each in parents]
        return found[0] if all(found) else None

    def _is_a_gather(self, loss: Node, nodes: list[Node]) -> bool:
        """Say whether the scores also enter the loss in another way, as through a `logsumexp`."""
        site = self.engine.record(loss).site  # type: ignore[union-attr]
        while getattr(self.engine.record(loss), "site", None) is site:
            loss = parents_of(loss)[0]
        way = set(self._way_back(loss))
        return sum(parent in way for node in nodes for parent in parents_of(node)) > len(way)

    def _explain(self, step: OptimizerEvent, loss: Site, misuse: Misuse, count: int) -> Diagnosis:
        sites = [(loss, "they are used here"), (misuse.maker, f"{misuse.maker.op} makes them here")]
        (site, label), (other, other_label) = sites[::-1] if misuse.is_makers_fault else sites
        location, fix = self.spans.locate(site), ""
        if misuse.is_makers_fault and self.spans.locate(loss).statement is location.statement:
            fix = _without_the_call(location, site.op)
        elif misuse.method and not self.spans.library_spans(site):
            fix = _with_method_on_input(location, misuse.method)
        is_same = self.spans.locate(other) == location
        return self.diagnose(
            Kind.LOSS_INPUT,
            misuse.message,
            site,
            label,
            help=f"write `{fix}` in its place" if fix else misuse.help,
            fix=fix,
            notes=[f"the model was trained on that in {self.steps_of(step, count)}"],
            others=[] if is_same else [self.spans.span(other, Role.STEP, other_label)],
        )


def _wrong_values(call: Call, maker: Site) -> Misuse | None:
    user, made_by = call.op.plain, op_named(maker.op).plain
    if user in _TAKE_LOG_PROBABILITIES:
        if user == "nll_loss" and reduction_of(call) == "none":
            return None  # That is a way to pick one value from each row.
        if made_by == "softmax":
            message = f"{user} expects log-probabilities, but gets probabilities"
            return Misuse(message, f"give {user} the result of `log_softmax` instead", maker)
        message = f"{user} expects log-probabilities, but gets the raw result of {made_by}"
        help = "apply `log_softmax` over the classes first"
        # Only with rows of scores is it certain which axis `kl_div` means.
        axis = {"nll_loss": 1, "ctc_loss": -1}.get(user, 1 if call.operands[0].ndim == 2 else None)
        method = "" if axis is None or made_by == "sigmoid" else f"log_softmax({axis})"
        return Misuse(message, help, maker, method=method) if made_by in _SCORES else None
    if user == "logsumexp":
        # Elsewhere than in a distribution, it is a smooth maximum.
        callers = (code for code, _ in call.site.frames() if is_engine_code(code.co_filename))
        if not any(code.co_qualname == "Categorical.__init__" for code in callers):
            return None
        user = "Categorical"
    if made_by not in _PROBABILITIES or (made_by == "sigmoid" and not call.op.is_loss):
        return None
    message = f"{user} expects logits, but gets the probabilities that {made_by} has made"
    return Misuse(message, f"give {user} the values from before the {made_by}", maker, True)


def _wrong_axis(call: Call, way: list[NodeRecord]) -> Misuse | None:
    """Compare the axis that the loss takes for the classes with that on which they were made."""
    name, shape, maker = call.op.plain, tuple(call.operands[0].shape), way[-1].site
    made: ClassAxis | None = way[-1].check_data.get(ClassAxis)
    if made is None or name not in (*CLASS_LOSSES, "ctc_loss") or len(shape) < 2:
        return None
    taken = ClassAxis(shape, len(shape) - 1 if name == "ctc_loss" else 1)
    keeps_order = all(op_named(each.site.op).plain in _KEEP_ORDER for each in way[:-1])
    if made.size != taken.size:
        if maker.op != "log_softmax" or taken.size not in made.shape:
            return None
        axis = len(made.shape) - 1 - made.shape[::-1].index(taken.size)
        what = "the batch" if made.axis == 0 and len(made.shape) == 2 else f"axis {made.axis}"
        message = f"log_softmax normalises {made.shape} over {what}, not over the classes"
        return Misuse(message, f"pass `dim={axis}`", maker, True)
    if not keeps_order or made.stride == taken.stride or made.size < 2:
        return None
    if made.shape == shape and len(shape) == 2:
        message = f"log_softmax normalises {shape} over the batch, not over the classes"
        return Misuse(message, "pass `dim=1`", maker, True)
    if made.shape == shape:  # Shapes hide this only where two sizes happen to be equal.
        message = f"{name} takes axis {taken.axis} of {shape} for the classes, "
        method = f"movedim({made.axis}, {taken.axis})"
        help = f"move the classes to axis {taken.axis}, with `.{method}`"
        return Misuse(f"{message}but they are on axis {made.axis}", help, maker, method=method)
    if made.shape[-1] == taken.size and taken.stride == 1:
        return None  # The classes may really be on the last axis.
    message = f"a reshape of {made.shape} to {shape} mixes up the classes and the positions"
    place = 1 if taken.stride > 1 else -1
    help = f"move the classes with `.movedim({made.axis}, {place})`: a reshape moves no values"
    reshapes = (x.site for x in way if op_named(x.site.op).plain in ("view", "reshape", "flatten"))
    return Misuse(message, help, next(reshapes, maker), True)


def _without_the_call(location: Location, op: str) -> str:
    """Return `x` for `x.softmax(1)` or `F.softmax(x, 1)`, and "" for any other expression."""
    match location.expression:
        case ast.Call(ast.Attribute(receiver, name), arguments) if name == op in _PROBABILITIES:
            if last_name(receiver) in ("F", "functional", "torch"):
                return location.text(arguments[0]) if arguments else ""
            if all(isinstance(each, ast.Constant | ast.UnaryOp) for each in arguments):
                return location.text(receiver)
    return ""


def _with_method_on_input(location: Location, method: str) -> str:
    """Return `loss(x.method(), y)` for `loss(x, y)`."""
    match location.expression:
        case ast.Call(args=[first, *_]) if not isinstance(first, ast.Starred):
            return location.replacing(first, f"{as_operand(first, location.text(first))}.{method}")
    return ""
