"""The schedules that rise and fall."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from autograd_core.optim.lr_scheduler.base import LRScheduler, observed, per_group
from autograd_core.optim.optimizer import Group, Optimizer


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


def _linear(start: float, end: float, progress: float) -> float:
    return start + (end - start) * progress


class CosineAnnealingLR(LRScheduler):
    """Follows half a cosine down to `eta_min` in `T_max` steps, and then up again."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self.last_epoch == 0 or self._step_count == 1:
            return self._rates()
        now, before = (_cosine(1, 0, (self.last_epoch - ago) / self.T_max) for ago in (0, 1))
        if (self.last_epoch - 1) % (2 * self.T_max) == self.T_max:
            # At the bottom there is no height left to scale.
            pairs = zip(self._rates(), self.base_lrs, strict=True)
            return [rate + (base - self.eta_min) * now for rate, base in pairs]
        return [self.eta_min + (rate - self.eta_min) * now / before for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [_cosine(base, self.eta_min, self.last_epoch / self.T_max) for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Follows half a cosine down and starts again, each time `T_mult` times as slowly."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        for name, value in (("T_0", T_0), ("T_mult", T_mult)):
            if not isinstance(value, int) or value < 1:
                raise ValueError(f"Expected positive integer {name}, but got {value}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        # The length of the present run, and the position in it.
        self.T_i, self.T_cur = T_0, float(last_epoch)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    @observed
    def step(self, epoch: float | None = None) -> None:
        """`epoch` may be a fraction, for a step after each batch."""
        self._advance(epoch)

    def _advance(self, epoch: float | None) -> None:
        if epoch is not None and epoch < 0:
            raise ValueError(f"Expected non-negative epoch, but got {epoch}")
        if epoch is None:
            self.last_epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
        else:
            self.last_epoch, self.T_cur, self.T_i = math.floor(epoch), epoch, self.T_0
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        self._set_rates(self.get_lr())


def _check_has_momentum(optimizer: Optimizer) -> None:
    if not {"momentum", "betas"} & optimizer.defaults.keys():
        raise ValueError(
            "optimizer must support momentum or beta1 with `cycle_momentum` option enabled"
        )


def _set_momentum(group: Group, momentum: float) -> None:
    if "betas" in group:
        group["betas"] = (momentum, *group["betas"][1:])
    else:
        group["momentum"] = momentum


class CyclicLR(LRScheduler):
    """Moves the rate up and down in triangles, and the momentum the opposite way."""

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError("mode is invalid and scale_fn is None")
        if cycle_momentum:
            _check_has_momentum(optimizer)
        self.step_size_up = step_size_up
        self.total_size = step_size_up + (
            step_size_up if step_size_down is None else step_size_down
        )
        self.mode, self.gamma, self.scale_fn, self.scale_mode = mode, gamma, scale_fn, scale_mode
        self.max_lrs, self.cycle_momentum = per_group("max_lr", max_lr, optimizer), cycle_momentum
        self.base_momentums = per_group("base_momentum", base_momentum, optimizer)
        self.max_momentums = per_group("max_momentum", max_momentum, optimizer)
        base_lrs = per_group("base_lr", base_lr, optimizer)
        if last_epoch == -1:
            self._set_rates(base_lrs)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = base_lrs

    def _height(self) -> float:
        """How far the rate is from its base to its maximum."""
        cycle, position = divmod(self.last_epoch, self.total_size)
        if position < self.step_size_up:
            height = position / self.step_size_up
        else:
            height = (self.total_size - position) / (self.total_size - self.step_size_up)
        if self.scale_fn is not None:
            return height * self.scale_fn(
                cycle + 1 if self.scale_mode == "cycle" else self.last_epoch
            )
        if self.mode == "exp_range":
            return height * self.gamma**self.last_epoch
        return height * 0.5**cycle if self.mode == "triangular2" else height

    def get_lr(self) -> list[float]:
        height = self._height()
        for number, group in enumerate(self.optimizer.param_groups if self.cycle_momentum else ()):
            _set_momentum(
                group, _linear(self.max_momentums[number], self.base_momentums[number], height)
            )
        return [_linear(*ends, height) for ends in zip(self.base_lrs, self.max_lrs, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        """`scale_fn` is left out, since a function may not be one that can be saved."""
        return {name: value for name, value in super().state_dict().items() if name != "scale_fn"}


class OneCycleLR(LRScheduler):
    """Raises the rate to `max_lr`, then takes it far below its start. Momentum goes opposite."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError(
                    "You must define either total_steps OR (epochs AND steps_per_epoch)"
                )
            total_steps = epochs * steps_per_epoch
        if not isinstance(total_steps, int) or total_steps <= 0:
            raise ValueError(f"Expected positive integer total_steps, but got {total_steps}")
        if not 0 <= pct_start <= 1:
            raise ValueError(f"Expected float between 0 and 1 pct_start, but got {pct_start}")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(
                f"anneal_strategy must be one of 'cos' or 'linear', instead got {anneal_strategy}"
            )
        self.total_steps, self.anneal_strategy, self.cycle_momentum = (
            total_steps,
            anneal_strategy,
            cycle_momentum,
        )
        # Each turning point: its step, and the keys under which a group has its rate and momentum.
        peak = pct_start * total_steps - 1
        self._turns = [(0.0, "initial_lr", "max_momentum"), (peak, "max_lr", "base_momentum")]
        if three_phase:
            self._turns.append((2 * peak, "initial_lr", "max_momentum"))
        self._turns.append((total_steps - 1, "min_lr", "max_momentum"))

        settings = {"max_lr": max_lr}
        if cycle_momentum:
            _check_has_momentum(optimizer)
            settings |= {"max_momentum": max_momentum, "base_momentum": base_momentum}
        if last_epoch == -1:
            for name, setting in settings.items():
                for group, value in zip(
                    optimizer.param_groups, per_group(name, setting, optimizer), strict=True
                ):
                    group[name] = value
            for group in optimizer.param_groups:
                group["initial_lr"] = group["max_lr"] / div_factor
                group["min_lr"] = group["initial_lr"] / final_div_factor
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step = self.last_epoch
        if step > self.total_steps:
            raise ValueError(
                f"Tried to step {step} times. The specified number of total steps is "
                f"{self.total_steps}"
            )
        phases = list(itertools.pairwise(self._turns))
        start, end = next((phase for phase in phases if step <= phase[1][0]), phases[-1])
        progress = (step - start[0]) / (end[0] - start[0])
        anneal = _cosine if self.anneal_strategy == "cos" else _linear
        groups = self.optimizer.param_groups
        for group in groups if self.cycle_momentum else ():
            _set_momentum(group, anneal(group[start[2]], group[end[2]], progress))
        return [anneal(group[start[1]], group[end[1]], progress) for group in groups]
