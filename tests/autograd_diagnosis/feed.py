"""Feeds one check with events by hand, with no adapter installed and no other check beside it."""

import sys
from pathlib import Path

import autograd_core
from autograd_core.tracing import BundledEngine, BundledExtras
from autograd_diagnosis.source.spans import Spans
from autograd_diagnosis.source.user_code import UserCode
from autograd_diagnosis.trace.adapter import Adapter
from autograd_diagnosis.trace.collector import Collector, Settings
from autograd_diagnosis.trace.events import ParallelForward


class _ByHand(Adapter):
    def install(self):
        pass

    def uninstall(self):
        pass


class Feed:
    """Each method sends the events of one thing that a program does."""

    def __init__(self, check, **settings):
        code = UserCode()
        code._known[__file__] = False
        self.collector = Collector(Spans(Path.cwd(), code), Settings(**settings))
        self.adapter = _ByHand(BundledEngine(), BundledExtras())
        self.adapter.start(self.collector, [check])
        self.trace = self.adapter.trace

    def op(self, name, *args):
        homes = autograd_core.Tensor, autograd_core, autograd_core.nn.functional
        function = next(getattr(home, name) for home in homes if hasattr(home, name))
        return self.trace.op(name, function, args, {})

    def apply(self, function, *args):
        return self.trace.apply(function.__name__, function.apply, args, {}, function)

    def set(self, module, name, value):
        self.trace.attribute_set(module, name, value)
        setattr(module, name, value)

    def optimizer(self, parameters, lr=0.1):
        optimizer = autograd_core.optim.SGD(parameters, lr=lr)
        self.adapter.optimizers.parameters_held(optimizer)
        return optimizer

    def zero_grad(self, optimizer):
        self.adapter.optimizers.clear_gradients(optimizer.param_groups[0]["params"], optimizer)
        optimizer.zero_grad()

    def step(self, optimizer):
        self.adapter.optimizers.step(optimizer, optimizer.step)

    def wrap(self, wrapper, event):
        self.trace.emit(event, ParallelForward(self.trace.sites, sys._getframe(1), wrapper))

    def backward(self, loss):
        passes = self.adapter.passes

        def run(backward):
            handles, waiting, seen = [], [loss.grad_fn] if loss.grad_fn else [], set()
            while waiting:
                node = waiting.pop()
                if hasattr(node, "variable"):
                    backward.leaves.append(node.variable)
                    continue
                handles += [
                    node.register_prehook(lambda g, n=node: passes.node_started(backward, n, g)),
                    node.register_hook(
                        lambda i, o, n=node: passes.node_finished(backward, n, i, o)
                    ),
                ]
                behind = {each for each, _ in node.next_functions} - seen - {None}
                seen |= behind
                waiting += behind
            try:
                loss.backward()
            finally:
                for handle in handles:
                    handle.remove()

        passes.run(run, [loss], [], [], retains=False, accumulates=True)

    def end(self, error=None):
        """Return each finding's kind, and the source of its cause."""
        for diagnosis in self.collector.explanations(error) if error else ():
            self.collector.report(diagnosis)
        self.adapter.conclude()
        assert not self.collector.warnings
        return [(each.kind, each.cause.source[0].strip()) for each in self.collector.findings]
