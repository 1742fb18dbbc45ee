"""Notices, with no function mode, that a write may have passed PyTorch's version check by.

Most aliases are only read, as in `loss.data` or `out.detach().numpy()`. So replay does not
suspect a test for making one, but for writing it.
"""

import math
import sys
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from autograd_diagnosis.trace.checksum import checksum
from autograd_diagnosis.trace.engine import Engine, Node
from autograd_diagnosis.trace.tables import Reference, WeakTable
from autograd_diagnosis.trace.writes import is_foreign
from pytest_autograd.engines.pytorch import private
from pytest_autograd.engines.pytorch.op_warnings import FILTER, put_first
from pytest_autograd.run.patches import Function, Patches

__tracebackhide__ = True

MAX_ALIASES = 256  # An older one that is still alive counts as written.
MAX_CHECKSUM_BYTES = 4_000_000  # Larger memory that NumPy shares counts as written.
# It nudges each input through `.data`, and puts the value back.
_GRADCHECK = "torch.autograd.gradcheck"


class Alias:
    """An alias of a storage, which it does not keep alive. By default it counts as written."""

    def __init__(self, storage: Any) -> None:
        self.storage = Reference(storage)
        self.thread = threading.get_ident()
        self.made_at: int = private.next_sequence_nr()
        self.addresses = range(0)  # Those of an array that was given to `from_numpy`.

    def is_written(self) -> bool:
        return True


class DataAlias(Alias):
    """The result of `.data`, which counts its writes apart from the tensor's."""

    def __init__(self, storage: object, data: torch.Tensor) -> None:
        super().__init__(storage)
        # A tensor that is given other data keeps the version counter which it shares.
        self._counter = data.detach()
        private.set_data(self._counter, data.new_empty(0))

    def is_written(self) -> bool:
        return private.version(self._counter) != 0


class ArrayAlias(Alias):
    """The part of a storage that NumPy shares, whose writes nobody counts."""

    def __init__(self, storage: object, tensor: torch.Tensor) -> None:
        super().__init__(storage)
        self._dtype = tensor.dtype
        self._layout: Any = tensor.storage_offset(), tensor.shape, tensor.stride()
        self._first_checksum = self._checksum()

    def is_written(self) -> bool:
        return self._checksum() != self._first_checksum

    def _checksum(self) -> int:
        storage: Any = self.storage()
        with private.NoTorchDispatch(), private.NoTransforms():
            shared = torch.empty(0, dtype=self._dtype, device="cpu").set_(storage, *self._layout)
            return checksum(np.from_dlpack(shared))


class Exposure:
    """The aliases and writes that may have reached what the nodes of one pass have saved."""

    def __init__(self) -> None:
        self.has_write = False
        self._aliases: list[Alias] = []
        self._held: list[object] = []  # The pass would free these before they are looked at.

    def add(self, alias: Alias) -> None:
        storage = alias.storage()
        if storage is None or self.has_write:
            return
        self._aliases.append(alias)
        if isinstance(alias, ArrayAlias):
            self._held.append(storage)
        self.has_write = len(self._aliases) > MAX_ALIASES

    def is_written(self) -> bool:
        return self.has_write or any(alias.is_written() for alias in self._aliases)


class _DataProperty(property):
    """A function mode tells an attribute by the name of its descriptor."""

    __name__ = "data"


class HiddenWrites:
    """The aliases and unversioned writes of one test."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._aliases: deque[Alias] = deque()
        self._is_owned: WeakTable[bool] = WeakTable()  # Nobody can unmap these storages.
        # By thread, as each numbers its own nodes: the next node's number at the last write that
        # was seen or had to be assumed.
        self._written_at: dict[int, int] = {}
        self._forward_threads: set[int] = set()
        # The storages behind aliases such as `.data`, on which `requires_grad` was set to False.
        self.frozen_aliases: WeakTable[bool] = WeakTable()
        self.passes: list[Exposure] = []  # One for each backward pass that is under way.

    def install(self, patches: Patches) -> None:
        patches.wrap((torch, "from_numpy"), self._from_numpy)
        patches.wrap((torch.Tensor, "numpy"), self._to_numpy)
        patches.wrap((torch.Tensor, "requires_grad_"), self._freezing)
        data: Any = torch.Tensor.data
        patches.set(torch.Tensor, "data", _DataProperty(self._getter(data), self._setter(data)))
        patches.wrap((torch.Tensor, "__setattr__"), self._setting)

    def note_write(self) -> None:
        for exposure in list(self.passes):
            exposure.has_write = True
        if self._is_forward_thread():
            self._written_at[threading.get_ident()] = private.next_sequence_nr()

    def expose(self, exposure: Exposure, nodes: Sequence[Node]) -> None:
        """Before a pass, add all that has come after the oldest of its nodes was made."""
        while self._aliases and self._aliases[0].storage() is None:
            self._aliases.popleft()
        if not (self._aliases or self._written_at):
            return
        oldest = min(map(self._engine.sequence_nr, nodes), default=math.inf)

        def is_later(thread: int, number: int) -> bool:
            return number > oldest if thread == threading.get_ident() else not self.passes

        exposure.has_write = any(is_later(*each) for each in list(self._written_at.items()))
        for alias in list(self._aliases):
            if is_later(alias.thread, alias.made_at):
                exposure.add(alias)

    def _getter(self, descriptor: Any) -> Function:
        def get(tensor: torch.Tensor) -> Any:
            data = descriptor.__get__(tensor)
            if self._is_watching():
                with private.NoTorchFunction():
                    self._note_data(data)
            return data

        return get

    def _setter(self, descriptor: Any) -> Function:
        def set(tensor: torch.Tensor, value: Any) -> None:
            if self._is_watching():
                self.note_write()
            descriptor.__set__(tensor, value)

        return set

    def _setting(self, original: Function) -> Function:
        def wrapper(tensor: torch.Tensor, name: str, value: Any) -> None:
            if value is False and name == "requires_grad" and not torch.compiler.is_compiling():
                self._note_freeze(tensor)
            original(tensor, name, value)

        return wrapper

    def _freezing(self, original: Function) -> Function:
        def requires_grad_(tensor: torch.Tensor, requires_grad: Any = True) -> Any:
            if not torch.compiler.is_compiling() and requires_grad is False:
                self._note_freeze(tensor)
            return original(tensor, requires_grad)

        return requires_grad_

    def _note_freeze(self, tensor: torch.Tensor) -> None:
        with private.NoTorchFunction():
            is_alias = type(tensor) is torch.Tensor and not tensor.requires_grad
            if is_alias and (storage := self._engine.storage(tensor)) is not None:
                self.frozen_aliases.put(storage, True)

    def _from_numpy(self, original: Function) -> Function:
        def from_numpy(*args: Any, **kwargs: Any) -> Any:
            put_first(FILTER)  # It warns about an array that is not writable.
            tensor = original(*args, **kwargs)
            if self._is_watching():
                with private.NoTorchFunction():
                    alias = self._note_array(tensor, not is_foreign(args[0], torch.Tensor))
                    if alias is not None:
                        self._renew_overlapping(alias)
            return tensor

        return from_numpy

    def _to_numpy(self, original: Function) -> Function:
        def numpy(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            if not self._is_watching():
                return original(tensor, *args, **kwargs)
            with private.NoTorchFunction():
                storage = self._engine.storage(tensor)
                is_owned = storage is not None and not self._engine.is_shared_with_numpy(storage)
            array = original(tensor, *args, **kwargs)
            with private.NoTorchFunction():
                if tensor.is_cpu:  # Otherwise the array is a copy.
                    self._note_array(tensor, is_owned)
            return array

        return numpy

    def _note_data(self, data: torch.Tensor) -> None:
        storage = self._engine.storage(data)
        is_plain = type(data) is torch.Tensor and not (data.is_quantized or data.is_inference())
        if storage is None or not is_plain or private.in_transform() or private.dispatch_modes():
            self.note_write()
        else:
            self._add(DataAlias(storage, data))

    def _note_array(self, tensor: torch.Tensor, is_owned: bool) -> Alias | None:
        storage = self._engine.storage(tensor)
        if storage is None:
            return None
        if is_owned:
            self._is_owned.put(storage, True)
        can_read = id(storage) in self._is_owned and tensor.nbytes <= MAX_CHECKSUM_BYTES
        alias = ArrayAlias(storage, tensor) if can_read else Alias(storage)
        self._add(alias)
        return alias

    def _renew_overlapping(self, new: Alias) -> None:
        """A buffer that is wrapped again may have been refilled, so its older aliases count too."""
        storage: Any = new.storage()
        start, stop = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
        for old in list(self._aliases):
            if old.addresses.start < stop and start < old.addresses.stop:
                old.thread, old.made_at = new.thread, new.made_at
        new.addresses = range(start, stop)

    def _add(self, alias: Alias) -> None:
        for exposure in list(self.passes):
            exposure.add(alias)
        if not self._is_forward_thread():
            return
        self._aliases.append(alias)
        if len(self._aliases) > MAX_ALIASES:
            oldest = self._aliases.popleft()
            if oldest.storage() is not None:
                written_at = self._written_at.get(oldest.thread, 0)
                self._written_at[oldest.thread] = max(oldest.made_at, written_at)

    def _is_watching(self) -> bool:
        if torch.compiler.is_compiling() or private.is_recording():
            return False
        caller = sys._getframe(1).f_back
        if caller is not None and caller.f_globals.get("__name__") == Patches.__module__:
            caller = caller.f_back
        return caller is None or caller.f_globals.get("__name__") != _GRADCHECK

    def _is_forward_thread(self) -> bool:
        """A device's thread works only during a pass, and builds no forward graph."""
        if not self.passes:
            self._forward_threads.add(threading.get_ident())
        return threading.get_ident() in self._forward_threads
