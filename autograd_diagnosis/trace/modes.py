"""Knows the modules that an optimizer trains, and their layers that depend on the mode."""

import weakref
from dataclasses import dataclass
from typing import Any

from autograd_diagnosis.history.record import ModeRecord
from autograd_diagnosis.trace.events import Call, OptimizerEvent
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.ops import Op
from autograd_diagnosis.trace.tables import WeakTable

_DROPOUTS = "Dropout Dropout1d Dropout2d Dropout3d AlphaDropout FeatureAlphaDropout"


@dataclass
class _Trained:
    """The modules of one optimizer, as weak references."""

    version: tuple[int, ...]  # They are looked up again when this changes.
    owners: list[weakref.ref[Any]]  # Each has a weight of its own that gets gradients.
    dropouts: list[weakref.ref[Any]]
    norms: list[weakref.ref[Any]]


class Modes(Recorder):
    """Reads the modes for each step's record."""

    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._tree = self.state.sites.modules
        self._trained: WeakTable[_Trained] = WeakTable()
        self._calling_dropout: WeakTable[bool] = WeakTable()  # They pass their mode to `F.dropout`.

    def wants(self, op: Op) -> bool:
        return "dropout" in op.name

    def after_op(self, call: Call) -> None:
        if (frame := next(call.sites.module_frames(call.frame), None)) is None:
            return
        module = frame.f_locals["self"]
        if call.argument("training", 2) is not module.training or call.argument("p", 1) == 0:
            self._calling_dropout.discard(module)
        elif id(module) not in self._calling_dropout:
            self._calling_dropout.put(module, True)

    def read(self, step: OptimizerEvent) -> ModeRecord:
        weights = [each.tensor for each in step.record.weights if each.has_had_gradient]
        version = len(weights), self._tree.size, len(self._calling_dropout)
        trained = self._trained.find(step.optimizer)
        if trained is None or trained.version != version:
            trained = self._trained.put(step.optimizer, self._find_modules(weights, version))
        owners, dropouts, norms = map(_alive, (trained.owners, trained.dropouts, trained.norms))
        return ModeRecord(
            modules=len(owners),
            modules_in_eval=_count_in_eval(owners),
            dropout_layers=len(dropouts),
            dropout_layers_in_eval=_count_in_eval(dropouts),
            norm_layers=len(norms),
            norm_layers_in_eval=_count_in_eval(norms),
        )

    def trained_by(self, optimizer: Any) -> list[Any]:
        """Return the modules whose own weights an optimizer has stepped with gradients."""
        trained = self._trained.find(optimizer)
        return [] if trained is None else _alive(trained.owners)

    def drops(self, module: Any) -> bool:
        """Say whether a module itself drops activations in training mode."""
        nn = self.state.extras.api.nn
        if isinstance(module, tuple(getattr(nn, name) for name in _DROPOUTS.split())):
            return bool(vars(module).get("p"))
        if isinstance(module, nn.LSTM | nn.GRU | nn.RNN):
            return bool(module.dropout and module.num_layers > 1)
        if isinstance(module, nn.MultiheadAttention):
            return bool(module.dropout)
        return id(module) in self._calling_dropout

    def _find_modules(self, weights: list[Any], version: tuple[int, ...]) -> _Trained:
        chains = [chain for chain in map(self._tree.holders, weights) if chain]
        owners = {id(chain[0][0]): chain[0][0] for chain in chains}.values()
        roots = {id(chain[-1][0]): chain[-1][0] for chain in chains}.values()
        layers = {id(each): each for root in roots for each in root.modules()}.values()
        return _Trained(
            version,
            [weakref.ref(each) for each in owners],
            [weakref.ref(each) for each in layers if self.drops(each)],
            [weakref.ref(each) for each in layers if keeps_statistics(each)],
        )


def keeps_statistics(module: Any) -> bool:
    """Say whether a module is a norm layer that updates running statistics in training mode."""
    return vars(module).get("track_running_stats") is True


def _alive(references: list[weakref.ref[Any]]) -> list[Any]:
    return [module for each in references if (module := each()) is not None]


def _count_in_eval(modules: list[Any]) -> int:
    return [each.training for each in modules].count(False)
