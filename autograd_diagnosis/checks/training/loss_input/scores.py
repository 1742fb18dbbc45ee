"""Finds probabilities that serve as logits, scores as log-probabilities, and a wrong class axis."""

import ast
import functools
from typing import NamedTuple

from autograd_diagnosis.debugger.stop import Diagnosis
from autograd_diagnosis.history.record import TermOrigin
from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.recorders.loss_terms import CLASS_LOSSES, LossTerms, reduction_of
from autograd_diagnosis.source.names import last_name
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.source.user_code import is_engine_code
from autograd_diagnosis.trace.engine import Node
from autograd_diagnosis.trace.events import Backward, Call, OptimizerEvent
from autograd_diagnosis.trace.evidence import EvidenceCheck
from autograd_diagnosis.trace.graph import nodes_behind, parents_of
from autograd_diagnosis.trace.handler import Context
from autograd_diagnosis.trace.ops import Op, op_named
from autograd_diagnosis.trace.tables import NodeRecord

_TAKE_LOGITS = ("cross_entropy", "binary_cross_entropy_with_logits", "log_softmax", "logsumexp")
_TAKE_LOG_PROBABILITIES = ("nll_loss", "kl_div", "ctc_loss")
_PROBABILITIES = ("softmax", "sigmoid")
_SCORES = ("linear", "conv1d", "conv2d", "conv3d", "relu", "tanh")
_KEEP_VALUES = ("clone", "contiguous", "to", "float", "double", "dropout", "broadcast_tensors")
_MAX_DEPTH = 12


class Misuse(NamedTuple):
    """What is wrong with the input of one call."""

    message: str
    help: str
    maker: Site  # The op that made the values.
    is_makers_fault: bool = False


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
        return op.plain in (*_TAKE_LOGITS, *_TAKE_LOG_PROBABILITIES)

    def after_op(self, call: Call) -> None:
        if not call.records or self.engine.storage(call.operands[0]) is None:
            return
        if call.op.plain == "log_softmax" and isinstance(axis := call.argument("dim", 1), int):
            call.records[0].check_data["normalised axis"] = axis % max(call.results[0].ndim, 1)
        way = self._way_back(self.engine.grad_fn(call.operands[0]))
        records = [record for node in way if (record := self.engine.record(node))]
        if records and (
            misuse := _wrong_values(call, records[-1].site) or _wrong_axis(call, records)
        ):
            call.records[0].check_data[WrongScores] = misuse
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
        """Return the nodes from `node` back to the first one that computes new values."""
        way: list[Node] = []
        while node is not None and len(way) < _MAX_DEPTH and (record := self.engine.record(node)):
            way.append(node)
            op = op_named(record.site.op)
            keeps_values = op.views or op.plain in _KEEP_VALUES
            node = next(iter(parents_of(node)), None) if keeps_values else None
        return way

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
        location = self.spans.locate(site)
        is_inline = (
            misuse.is_makers_fault and self.spans.locate(loss).statement is location.statement
        )
        fix = _without_the_call(location, site.op) if is_inline else ""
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
        return Misuse(message, help, maker) if made_by in (*_SCORES, "sigmoid") else None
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
    """Shapes hide a misplaced axis only where two sizes happen to be equal."""
    shape, maker = tuple(call.operands[0].shape), way[-1]
    has_moved = any(op_named(each.site.op).views for each in way)
    if call.op.plain not in CLASS_LOSSES or len(shape) < 2 or has_moved:
        return None
    message = f"{call.op.plain} takes axis 1 of {shape} for the classes, but they are on the last"
    help = "move the classes to axis 1, with `.movedim(-1, 1)`"
    axis = maker.check_data.get("normalised axis")
    if axis == 0 and call.op.plain == "nll_loss" and shape[0] != shape[1]:
        message = f"log_softmax normalises {shape} over the batch, not over the classes"
        return Misuse(message, "pass `dim=1`", maker.site, True)
    is_on_last = maker.site.op == "linear" or axis == len(shape) - 1
    if len(shape) > 2 and is_on_last and shape[1] == shape[-1]:
        return Misuse(message, help, maker.site)
    return None


def _without_the_call(location: Location, op: str) -> str:
    """Return `x` for `x.softmax(1)` or `F.softmax(x, 1)`, and "" for any other expression."""
    match location.expression:
        case ast.Call(ast.Attribute(receiver, name), arguments) if name == op in _PROBABILITIES:
            if last_name(receiver) in ("F", "functional", "torch"):
                return location.text(arguments[0]) if arguments else ""
            if all(isinstance(each, ast.Constant | ast.UnaryOp) for each in arguments):
                return location.text(receiver)
    return ""
