"""L-BFGS."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from autograd_core._tensor import Tensor
from autograd_core.autograd.grad_mode import enable_grad, no_grad
from autograd_core.ops.joining import cat
from autograd_core.optim.line_search import Point, WolfeSearch
from autograd_core.optim.optimizer import Group, Optimizer, Params, as_reals, check_settings


class LBFGS(Optimizer):
    """A quasi-Newton method that treats all parameters as one vector. `step` needs a closure."""

    def __init__(
        self,
        params: Params,
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        max_eval = max_iter * 5 // 4 if max_eval is None else max_eval
        settings = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, check_settings(settings, "lr"))
        if len(self.param_groups) != 1:
            raise ValueError("LBFGS doesn't support per-parameter options (parameter groups)")

    @no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Run up to `max_iter` iterations, and return the loss from before them."""
        if closure is None:
            raise TypeError("LBFGS.step() missing 1 required positional argument: 'closure'")
        (group,) = self.param_groups
        if group["line_search_fn"] not in (None, "strong_wolfe"):
            raise RuntimeError("only 'strong_wolfe' is supported")
        state = self.state[group["params"][0]]
        state.setdefault("func_evals", 0)
        state.setdefault("n_iter", 0)
        last_evaluation = state["func_evals"] + group["max_eval"]

        def evaluate() -> tuple[Any, Tensor]:
            with enable_grad():
                loss = closure()
            state["func_evals"] += 1
            return loss, self._flat_gradient()

        first_loss, gradient = evaluate()
        loss = float(first_loss)
        for iteration in range(1, group["max_iter"] + 1):
            if gradient.abs().max() <= group["tolerance_grad"]:
                break
            direction, step = _next_move(state, gradient, group)
            state.update(d=direction, t=step, prev_flat_grad=gradient, prev_loss=loss)
            start = Point(0, loss, gradient, float(gradient.dot(direction)))
            if start.slope > -group["tolerance_change"]:
                break
            if group["line_search_fn"] is None:
                self._move(direction, step)
                if iteration < group["max_iter"]:
                    returned, gradient = evaluate()
                    loss = float(returned)
            else:
                retries = last_evaluation - state["func_evals"]
                state["t"], loss, gradient, _ = self._search(
                    evaluate, start, direction, step, retries
                )
            if (
                state["func_evals"] >= last_evaluation
                or (direction * state["t"]).abs().max() <= group["tolerance_change"]
                or abs(loss - start.loss) < group["tolerance_change"]
            ):
                break
        return first_loss

    def _search(
        self,
        evaluate: Callable[[], tuple[Any, Tensor]],
        start: Point,
        direction: Tensor,
        step: float,
        retries: int,
    ) -> Point:
        """Move along `direction` to a point that meets the Wolfe conditions, and return it."""
        origin = [param.clone() for param in self._parameters()]

        def look_at(distance: float) -> Point:
            self._move(direction, distance)
            loss, gradient = evaluate()
            for param, value in zip(self._parameters(), origin, strict=True):
                param.copy_(value)
            return Point(distance, float(loss), gradient, float(gradient.dot(direction)))

        found = WolfeSearch(look_at, start, retries).run(step, float(1e-9 / direction.abs().max()))
        self._move(direction, found.step)
        return found

    def _flat_gradient(self) -> Tensor:
        grads = (
            each.new_zeros(each.shape) if each.grad is None else each.grad
            for each in self._parameters()
        )
        return cat([as_reals(grad).reshape(-1) for grad in grads])

    def _move(self, direction: Tensor, step: float) -> None:
        params = [*map(as_reals, self._parameters())]
        parts = direction.split([param.numel() for param in params])
        for param, part in zip(params, parts, strict=True):
            param.add_(part.view_as(param), alpha=step)


def _next_move(state: dict[str, Any], gradient: Tensor, group: Group) -> tuple[Tensor, float]:
    """Learn from the last move, and return the next one's direction and its first step size."""
    state["n_iter"] += 1
    if state["n_iter"] == 1:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1)
        return -gradient, min(1.0, float(1 / gradient.abs().sum())) * float(group["lr"])

    change, move = gradient - state["prev_flat_grad"], state["d"] * state["t"]
    curvature = change.dot(move)
    if curvature > 1e-10:
        for name, value in (("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature)):
            state[name] = [*state[name], value][-group["history_size"] :]
        state["H_diag"] = curvature / change.dot(change)

    # The two-loop recursion multiplies by the estimate of the inverse Hessian.
    history = list(zip(state["old_dirs"], state["old_stps"], state["ro"], strict=True))
    direction, shares = -gradient, []
    for change, move, weight in reversed(history):
        shares.append(move.dot(direction) * weight)
        direction.add_(change, alpha=-shares[-1])
    direction *= state["H_diag"]
    for change, move, weight in history:
        direction.add_(move, alpha=shares.pop() - change.dot(direction) * weight)
    return direction, float(group["lr"])
