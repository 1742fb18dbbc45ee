"""Makes up for the ops that replay does not trace in a test's first run."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from autograd_diagnosis.trace.engine import Node
from autograd_diagnosis.trace.steps import parameters_of
from autograd_diagnosis.trace.trace import Trace
from pytest_autograd.engines.pytorch.forward_stacks import ForwardStacks
from pytest_autograd.engines.pytorch.hidden_writes import Exposure, HiddenWrites
from pytest_autograd.run.patches import Patches

__tracebackhide__ = True


class FirstRunWatch:
    """Suspects a test for a write that PyTorch would not notice, and keeps forward stacks."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._collector = trace.collector
        self._stacks = ForwardStacks()
        self.writes = HiddenWrites(trace.engine)

    def install(self, patches: Patches) -> None:
        self._stacks.install(patches)
        self.writes.install(patches)

    @contextlib.contextmanager
    def backward(self, nodes: Sequence[Node]) -> Iterator[None]:
        """Surround a pass over `nodes`."""
        exposure = Exposure()
        self._stacks.backward_started()
        # After the pass, memory that only the graph has held is gone.
        self._trace.guarded(self.writes.expose, exposure, nodes)
        self.writes.passes.append(exposure)
        try:
            yield
        except Exception as error:
            if self._stacks.failed_site is not None:
                self._collector.failed_nodes[id(error)] = self._stacks.failed_site
            raise
        finally:
            self.writes.passes.remove(exposure)
        self._trace.guarded(self._judge, exposure)

    def step_ended(self, optimizer: Any) -> None:
        if any(group.get("fused") for group in optimizer.param_groups):
            self.writes.note_write()
        if self.writes.frozen_aliases:
            self._trace.guarded(self._judge_freezes, optimizer)

    def _judge(self, exposure: Exposure) -> None:
        self._collector.is_suspect |= exposure.is_written()

    def _judge_freezes(self, optimizer: Any) -> None:
        storages = map(self._trace.engine.storage, parameters_of(optimizer))
        self._collector.is_suspect |= any(id(x) in self.writes.frozen_aliases for x in storages)
