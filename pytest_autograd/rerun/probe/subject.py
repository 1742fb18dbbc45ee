"""A call of a model, which can be run on the side with some of its inputs replaced."""

import functools
import inspect
from collections import UserDict
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.collector import Collector
from autograd_diagnosis.trace.containers import rebuilt, tensors_of
from autograd_diagnosis.trace.engine import Array, Tensor, is_lazy
from autograd_diagnosis.trace.events import Call
from autograd_diagnosis.trace.handler import Context, Recorder
from pytest_autograd.rerun.probe.flow import Flow
from pytest_autograd.rerun.python_state import PythonState
from pytest_autograd.rerun.side import on_the_side, untraced

__tracebackhide__ = True

# An output is ("output", n) for the nth returned tensor, or ("loss", n) for the predictions that
# the nth loss function inside the model gets.
OutputKey = tuple[str, int]
Replacements = Mapping[int, Tensor]  # By the position in `Subject.inputs`.

# A smaller relative change may be rounding, as where an expert gets another number of tokens.
_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 6e-2}
_MAX_WIDENED_WEIGHTS = 200_000_000
_MAX_COMPARED_ELEMENTS = 2**24  # Of larger logits, only the first classes are compared.
_MIN_COMPARED_CLASSES = 256


class CannotProbeError(ValueError):
    """The runs cannot show whether the model is right."""


@dataclass
class Outcome:
    """What one run gave."""

    values: dict[OutputKey, Array]
    tolerance: float  # That of the coarsest dtype in the run.


class Subject:
    """The model and its inputs. No run changes them, and each starts from one random state.

    Use it inside `untraced`, so that the work on its tensors is not taken for the program's.
    """

    def __init__(
        self,
        adapter: Adapter,
        collector: Collector,
        model: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        autocast: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> None:
        self.model = model
        self.state = state = adapter.state
        self._adapter, self._collector, self._autocast = adapter, collector, autocast
        self._arguments = args, kwargs
        named = _named_tensors(_by_parameter_name(model, args) | kwargs, state.engine.tensor_type)
        self.names = [name for name, _ in named]
        self.inputs = [tensor for _, tensor in named]
        reachable = PythonState(state, collector.spans.is_user_code)
        reachable.add([model])
        self.modules = reachable.modules
        self.is_in_eval_mode = False
        # If this is a list, each batch norm uses the statistics that it had in the first run.
        self.batch_statistics: list[tuple[Tensor, Tensor]] | None = None
        # Half precision hides a small dependence in its rounding, so float32 is tried first.
        weights = {id(x): x for module in self.modules for x in module.parameters(recurse=False)}
        if any(map(is_lazy, weights.values())):
            raise CannotProbeError("a lazy layer has no weights yet; call the model once first")
        self._is_widened = sum(x.numel() for x in weights.values()) <= _MAX_WIDENED_WEIGHTS

    def unmask_left_padding(self) -> None:
        """A padded position on the left may attend to nothing, and so to all positions evenly."""
        for position, (name, mask) in enumerate(zip(self.names, self.inputs, strict=True)):
            if name.endswith("attention_mask") and mask.ndim == 2 and (mask[:, -1] == 1).all():
                self.inputs[position] = mask.masked_fill((mask != 0).cumsum(-1) == 0, 1)

    def first_run(self) -> Outcome:
        """Run with the inputs as they are, and settle the precision of the later runs."""
        if self._is_widened:
            with suppress(RuntimeError):  # The model may insist on half precision.
                return self.run({})
            self._is_widened = False
        return self.run({})

    def run(self, replaced: Replacements, flow: Flow | None = None) -> Outcome:
        adapter, engine = self._adapter, self.state.engine
        roots = [self.model, *self._arguments[0], *self._arguments[1].values()]
        with on_the_side(adapter, self._collector, [_Observer], roots):
            observer = adapter.trace.dispatch.context.check(_Observer)
            self._prepare_modules()
            with self.state.extras.api.enable_grad(), self.state.extras.without_averaging():
                args, kwargs = self._fresh_arguments(replaced, flow)
                observer.begin(self, flow)
                with nullcontext() if self._is_widened else self._autocast():
                    result = self.model(*args, **kwargs)
            with untraced(self.state):
                for number, tensor in enumerate(outputs_in(result, engine.tensor_type)):
                    observer.note_output(("output", number), tensor)
            return observer.outcome
        raise ValueError("the model takes an optimizer's step in its forward pass")

    def values_of(self, tensor: Tensor) -> Array | None:
        """Return a copy of an output's values on the host, or None where it has none."""
        if self.state.engine.storage(tensor) is None:
            return None
        if tensor.numel() > _MAX_COMPARED_ELEMENTS and tensor.ndim > 1:
            classes = tensor.shape[-1]
            if not any(classes in each.shape for each in self.inputs):
                kept = _MAX_COMPARED_ELEMENTS * classes // tensor.numel()
                tensor = tensor.detach()[..., : max(kept, _MIN_COMPARED_CLASSES)]
        return np.array(self.state.engine.array(tensor))

    def _prepare_modules(self) -> None:
        """The run on the side undoes all of this."""
        for module in self.modules:
            if self.is_in_eval_mode:
                module.training = False  # A module's own `train()` may do much else.
            own = (*module.parameters(recurse=False), *module.buffers(recurse=False))
            for tensor in filter(_is_half, own) if self._is_widened else ():
                tensor.data = tensor.data.float()

    def _fresh_arguments(self, replaced: Replacements, flow: Flow | None) -> Any:
        """A model may write to its inputs, so it gets copies."""
        given = iter(enumerate(self.inputs))

        def fresh(_: Tensor) -> Tensor:
            position, original = next(given)
            tensor = replaced.get(position, original).detach().clone()
            tensor = tensor.float() if self._is_widened and _is_half(tensor) else tensor
            tensor = tensor.requires_grad_().clone() if original.requires_grad else tensor
            if flow is not None:
                flow.add_input(tensor, original, position in replaced)
            return tensor

        return rebuilt(self._arguments, self.state.engine.tensor_type, fresh)


class _Observer(Recorder):
    """Hears the ops of one run."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.outcome = Outcome({}, _TOLERANCES["float64"])
        self._subject: Subject | None = None
        self._flow: Flow | None = None
        self._losses = self._batch_norms = 0

    def begin(self, subject: Subject, flow: Flow | None) -> None:
        self._subject, self._flow = subject, flow

    def after_op(self, call: Call) -> None:
        if self._subject is None:
            return
        statistics = self._subject.batch_statistics
        if statistics is not None and call.name == "batch_norm" and call.argument("training", 5):
            self._fix_statistics(call, statistics)
        for result in call.results:
            tolerance = _TOLERANCES.get(str(result.dtype).rpartition(".")[2], 0.0)
            self.outcome.tolerance = max(self.outcome.tolerance, tolerance)
        if call.op.is_loss and call.operands:
            self.note_output(("loss", self._losses), call.operands[0])
            self._losses += 1
        if self._flow is not None:
            self._flow.add_op(call, self.outcome.tolerance)

    def note_output(self, key: OutputKey, tensor: Tensor) -> None:
        assert self._subject is not None
        if (values := self._subject.values_of(tensor)) is not None:
            self.outcome.values[key] = values
            if self._flow is not None:
                self._flow.add_output(key, tensor)

    def _fix_statistics(self, call: Call, statistics: list[tuple[Tensor, Tensor]]) -> None:
        """Overwrite a batch norm's result, so that no sample reaches another through it."""
        values, result = call.operands[0].detach().float(), call.results[-1]
        if self._batch_norms == len(statistics):
            axes = [0, *range(2, values.ndim)]
            spread = (values.var(axes, keepdim=True, unbiased=False) + 1e-5).sqrt()
            statistics.append((values.mean(axes, keepdim=True), spread))
        mean, spread = statistics[self._batch_norms]
        self._batch_norms += 1
        if mean.ndim == values.ndim and mean.shape[1] == values.shape[1]:
            result.data.copy_((values - mean) / spread)


def outputs_in(result: Any, tensor_type: type) -> list[Tensor]:
    """Return the tensors in a model's result, which may also be an object, as a distribution is."""
    tensors = list(tensors_of(result, tensor_type))
    rebuilt(result, tensor_type, tensors.append)
    return list({id(each): each for each in tensors}.values())


def current_autocast(api: Any, tensors: list[Tensor]) -> Callable[[], Any]:
    """Return a way to enter the autocast that is now on for the tensors' device, if any is."""
    for device in {each.device.type for each in tensors}:
        with suppress(RuntimeError):  # The device has no autocast.
            if api.is_autocast_enabled(device):
                dtype = api.get_autocast_dtype(device)
                return functools.partial(api.autocast, device, dtype, cache_enabled=False)
    return nullcontext


def _is_half(tensor: Tensor) -> bool:
    return bool(tensor.is_floating_point()) and tensor.element_size() == 2


def _named_tensors(arguments: Mapping[Any, Any], tensor_type: type) -> list[tuple[str, Tensor]]:
    """Return the tensors in the order in which `rebuilt` meets them, each with its nearest key."""
    named = []
    for name, value in arguments.items():
        if isinstance(value, dict | UserDict):
            named += _named_tensors(value, tensor_type)
        else:
            tensors: list[Tensor] = []
            rebuilt(value, tensor_type, tensors.append)
            named += [(str(name), each) for each in tensors]
    return named


def _by_parameter_name(model: Any, args: tuple[Any, ...]) -> dict[Any, Any]:
    """Return the positional arguments in order, under their parameters' names where known."""
    names: list[Any] = []
    with suppress(TypeError, ValueError):  # It has no signature.
        parameters = inspect.signature(getattr(model, "forward", model)).parameters.values()
        names = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
    return dict(zip([*names, *range(len(args))], args, strict=False))
