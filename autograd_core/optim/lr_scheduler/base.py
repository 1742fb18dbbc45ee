"""The base of the schedulers, and the two that combine others."""

from __future__ import annotations

import bisect
import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

from autograd_core import observer
from autograd_core.optim.optimizer import Optimizer
from autograd_core.tensor_base import is_tensor
from autograd_core.warn import warn

F = TypeVar("F", bound=Callable[..., Any])


def per_group(name: str, value: Any, optimizer: Optimizer) -> list[Any]:
    """Read a setting that is given once for all parameter groups, or once for each."""
    count = len(optimizer.param_groups)
    if not isinstance(value, list | tuple):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"Expected {count} values for {name}, but got {len(value)}")
    return list(value)


def observed(step: F) -> F:
    """Tell the tracer of each call of a scheduler's `step`."""

    @functools.wraps(step)
    def observed_step(self: Any, *args: Any, **kwargs: Any) -> Any:
        run = functools.partial(step, self, *args, **kwargs)
        return run() if observer.training is None else observer.training.scheduler_step(self, run)

    return cast(F, observed_step)


class LRScheduler:
    """Sets an optimizer's learning rates at each `step`. A subclass defines `get_lr`."""

    _needs_metric = False

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for number, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", copy.deepcopy(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"param 'initial_lr' is not specified in param_groups[{number}] when resuming "
                    "scheduler with last_epoch >= 0."
                )
        self.base_lrs = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(optimizer).__name__} is not an Optimizer")
        self.optimizer = optimizer
        self._last_lr = self._rates()

    def _initial_step(self) -> None:
        self._step_count = 0
        self.step()

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Sequence[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            if is_tensor(group["lr"]):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate
        self._last_lr = self._rates()

    def get_lr(self) -> list[float]:
        """The rates for `last_epoch`. They may build on the present ones, so schedules chain."""
        raise NotImplementedError

    def _get_closed_form_lr(self) -> list[float]:
        """The rates for `last_epoch`, whatever the present ones are."""
        return self.get_lr()

    def get_last_lr(self) -> list[float]:
        return self._last_lr

    @observed
    def step(self, epoch: int | None = None) -> None:
        if self._step_count == 1 and not self.optimizer._has_stepped:
            warn(
                "Detected call of `lr_scheduler.step()` before `optimizer.step()`. Call them in "
                "the opposite order, or the first value of the schedule is skipped."
            )
        if epoch is not None:
            warn("The epoch parameter in `scheduler.step()` is deprecated.")
        self._advance(epoch)

    def _advance(self, epoch: int | None) -> None:
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set_rates(self.get_lr() if epoch is None else self._get_closed_form_lr())

    def state_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        vars(self).update(state_dict)


class _Combination(LRScheduler):
    """A schedule that is made of others, all of one optimizer."""

    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        name = type(self).__name__
        if not schedulers:
            raise ValueError(f"{name} expects at least one scheduler, but got no scheduler.")
        self._attach(optimizer or schedulers[0].optimizer)
        for scheduler in schedulers:
            if scheduler.optimizer is not self.optimizer:
                raise ValueError(f"{name} expects all schedulers to belong to the same optimizer.")
            if scheduler._needs_metric:
                raise ValueError(f"{name} does not support a scheduler whose step needs a metric.")
        self._schedulers = list(schedulers)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "_schedulers": [each.state_dict() for each in self._schedulers]
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict | {"_schedulers": self._schedulers})
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)

    def _leaves(self) -> Iterator[LRScheduler]:
        for scheduler in self._schedulers:
            yield from scheduler._leaves() if isinstance(scheduler, _Combination) else [scheduler]


class ChainedScheduler(_Combination):
    """Steps all its schedulers at each step."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        super().__init__(optimizer, schedulers)

    def _initial_step(self) -> None:
        for scheduler in self._schedulers:
            scheduler._initial_step()
        self._last_lr = self._rates()

    @observed
    def step(self, epoch: int | None = None) -> None:
        for scheduler in self._schedulers:
            scheduler.step(epoch)
        self._last_lr = self._rates()

    def _advance(self, epoch: int | None) -> None:
        self._schedulers[0]._advance(epoch)
        for scheduler in self._schedulers[1:]:
            scheduler._advance(None)
        self._last_lr = self._rates()


class SequentialLR(_Combination):
    """Passes from each scheduler to the next at the milestones."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(optimizer, schedulers)
        if len(milestones) != len(schedulers) - 1:
            raise ValueError(
                "SequentialLR expects one more scheduler than milestones, but got "
                f"{len(schedulers)} and {len(milestones)}"
            )
        self._milestones, self.last_epoch = list(milestones), last_epoch + 1
        # Each scheduler took a step when it was made. Only the first one's is to count.
        self._set_rates([group["initial_lr"] for group in optimizer.param_groups])
        for scheduler in self._leaves():
            scheduler.last_epoch -= 1
        self._initial_step()

    def _initial_step(self) -> None:
        self._schedulers[0]._initial_step()
        self._last_lr = self._rates()

    @observed
    def step(self, epoch: int | None = None) -> None:
        if epoch is not None:
            raise TypeError("SequentialLR.step() takes no epoch")
        self._advance(None)

    def _advance(self, epoch: int | None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        number = bisect.bisect_right(self._milestones, self.last_epoch)
        if self.last_epoch in (0, *self._milestones):
            self._schedulers[number]._advance(0)
        else:
            self._schedulers[number].step()
        self._last_lr = self._rates()
