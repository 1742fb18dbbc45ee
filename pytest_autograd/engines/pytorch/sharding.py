"""Reports what FSDP does with parameters and gradients, and what DTensor's collectives bring.

FSDP's own copies and collectives are not traced op by op: they work on buffers that are
uninitialised, freed or still being filled.
"""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.events import Backward, Receipt, Reduction
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.tables import LeafRecord, WeakTable
from pytest_autograd.engines.pytorch import private, private_distributed
from pytest_autograd.engines.pytorch.mode import Mode, stands_aside
from pytest_autograd.run.patches import Function, Patches

__tracebackhide__ = True

FLAT_PARAMETERS = (
    "FullyShardedDataParallel joins weights into flat parameters, so no-gradient and failed-freeze "
    "may have been missed for single weights"
)
_FLAT_METHODS = """
    init_flat_param_attributes pre_unshard unshard post_unshard reshard post_reshard
    prepare_gradient_for_backward prepare_gradient_for_optim
"""


class Sharding:
    """The patches of FSDP and of the functional collectives."""

    def __init__(self, adapter: Adapter, mode: Mode, shards: WeakTable[LeafRecord]) -> None:
        """`shards` is filled with the shard of each gathered parameter."""
        self._adapter = adapter
        self._trace = adapter.trace
        self._state = adapter.trace.state
        self._mode = mode
        self._shards = shards
        self._sync_sites: WeakTable[Site] = WeakTable()  # By a shard's record.

    def install(self, patches: Patches) -> None:
        def wrap_fsdp() -> None:
            slot = functools.partial(private_distributed.fsdp_slot, private_distributed.FSDP)
            for name in ("unshard", "wait_for_unshard", "reshard"):
                patches.wrap(slot(f"_fsdp_param_group.FSDPParamGroup.{name}"), self._muting)
            patches.wrap(slot("_fsdp_param_group.FSDPParamGroup.post_backward"), self._reducing)
            patches.wrap(slot("_fsdp_param.FSDPParam._setattr_on_modules"), self._swapping)
            for name in ("set_requires_gradient_sync", "set_requires_all_reduce"):
                patches.wrap(slot(f"FSDPModule.{name}"), self._setting_sync)

        def wrap_flat_fsdp() -> None:
            slot = functools.partial(private_distributed.fsdp_slot, private_distributed.FLAT_FSDP)
            for name in _FLAT_METHODS.split():
                patches.wrap(slot(f"FlatParamHandle.{name}"), self._muting)
            patches.wrap(slot("_post_backward_hook"), self._reducing_flat)

        patches.when_imported(private_distributed.FSDP, wrap_fsdp)
        patches.when_imported(private_distributed.FLAT_FSDP, wrap_flat_fsdp)
        patches.when_imported(
            private_distributed.COLLECTIVES,
            lambda: patches.wrap(private_distributed.collective_slot(), self._receiving),
        )

    def _is_watching(self) -> bool:
        return not stands_aside() and self._adapter.is_active

    @contextmanager
    def _muted(self) -> Iterator[None]:
        thread = self._trace.thread
        was_muted = thread.is_muted
        try:
            thread.is_muted = True
            with self._mode.left():
                yield
        finally:
            thread.is_muted = was_muted

    def _muting(self, original: Function) -> Function:
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with self._muted() if self._is_watching() else private.NO_CONTEXT:
                return original(*args, **kwargs)

        return wrapper

    def _swapping(self, original: Function) -> Function:
        """FSDP gives a module the shard or the gathered parameter, by turns."""

        def wrapper(owner: Any, parameter: torch.Tensor) -> None:
            if self._is_watching():
                self._trace.guarded(self._note_swap, owner, parameter)
            original(owner, parameter)

        return wrapper

    def _note_swap(self, owner: Any, parameter: torch.Tensor) -> None:
        state = self._state
        module, name, shard = private_distributed.fsdp_parameter(owner)
        earlier = getattr(module, name)
        if parameter is not shard:
            if state.leaves.find(parameter) is not state.leaf(shard):
                self._shards.put(parameter, state.leaf(shard))
                state.leaves.put(parameter, state.leaf(shard))
                for each in (shard, parameter):
                    state.sites.modules.link(module, name, each)
        elif earlier is not shard and not private_distributed.was_gathered(owner):
            # The shard takes the place of the program's own parameter, and its past.
            self._trace.attribute_set(module, name, shard)
            old, new = state.leaf(earlier), state.leaf(shard)
            new.made, new.made_at = old.made, old.made_at
            if (before := state.known_storage(earlier)) and (after := state.storage(shard)):
                after.last_write = before.last_write

    def _setting_sync(self, original: Function) -> Function:
        def wrapper(model: Any, /, *args: Any, **kwargs: Any) -> Any:
            if self._is_watching():
                self._trace.guarded(self._note_sync_site, model, sys._getframe(1))
            return original(model, *args, **kwargs)

        return wrapper

    def _note_sync_site(self, model: Any, frame: Any) -> None:
        site = self._trace.sites.capture("set_requires_gradient_sync", frame)
        for parameter in model.parameters():
            self._sync_sites.put(self._state.leaf(parameter), site)

    def _reducing(self, original: Function) -> Function:
        """The gathered gradients of a group are reduced, or kept back while sync is off."""

        def wrapper(group: Any, *args: Any) -> Any:
            if (backward := self._watched_pass()) is None:
                return original(group, *args)
            self._trace.guarded(self._before_reduction, backward, group)
            with self._muted():
                result = original(group, *args)
            self._trace.guarded(self._after_reduction, backward, group)
            return result

        return wrapper

    def _reducing_flat(self, original: Function) -> Function:
        def wrapper(state: Any, handle: Any, *args: Any) -> Any:
            if (backward := self._watched_pass()) is None:
                return original(state, handle, *args)
            self._trace.guarded(self._before_flat_reduction, backward, state, handle)
            with self._muted():
                return original(state, handle, *args)

        return wrapper

    def _watched_pass(self) -> Backward | None:
        is_watching = self._is_watching() and self._adapter.level >= Level.STEPS
        return self._adapter.passes.running_pass() if is_watching else None

    def _before_reduction(self, backward: Backward, group: Any) -> None:
        self._emit(
            backward,
            private_distributed.gathered_gradients(group),
            private_distributed.reduces_gradients(group),
        )

    def _before_flat_reduction(self, backward: Backward, state: Any, handle: Any) -> None:
        self._trace.collector.unwatched[FLAT_PARAMETERS] = None
        gradients = private_distributed.flat_gradients(handle)
        self._emit(backward, gradients, private_distributed.reduces_flat_gradients(state))
        if len(gradients) > 1:  # The optimizer holds the original parameters, not the flat one.
            backward.leaves = [each for each in backward.leaves if each is not gradients[0][0]]

    def _emit(self, backward: Backward, gradients: list[tuple[Any, Any]], is_synced: bool) -> None:
        if not gradients:
            return
        # Under a reentrant checkpoint, a nested pass may have computed them.
        known = set(map(id, backward.leaves))
        shards = {id(shard): shard for shard, _ in gradients if id(shard) not in known}
        backward.leaves += shards.values()
        sync_site = self._sync_sites.find(self._state.leaf(gradients[0][0]))
        self._trace.emit(
            "before_reduction", Reduction(backward, gradients, not is_synced, sync_site)
        )

    def _after_reduction(self, backward: Backward, group: Any) -> None:
        for shard, gradient in private_distributed.gathered_gradients(group):
            backward.kept_back[id(shard)] = gradient

    def _receiving(self, original: Function) -> Function:
        """Any op on DTensors may run a collective inside, and that makes no other event."""
        trace = self._trace

        def wrapper(tensor: Any) -> Any:
            if self._is_watching() and trace.traces_ops and not trace.thread.is_muted:
                private_distributed.wait_for_collective(tensor)
                receipt = Receipt(trace.sites, sys._getframe(1), tensor)
                trace.guarded(trace.emit, "values_received", receipt)
            return original(tensor)

        return wrapper
