"""Sums up the step records, for the description of a run."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence

from autograd_diagnosis.history.description import Course, Section, TermCall, TermRow
from autograd_diagnosis.history.record import PassRecord, StepRecord, TermOrigin
from autograd_diagnosis.recorders.loss_terms import LossTerms
from autograd_diagnosis.source.spans import locate
from autograd_diagnosis.trace.engine import Tensor, is_lazy
from autograd_diagnosis.trace.events import Backward, OptimizerEvent, SchedulerEvent
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.levels import Level
from autograd_diagnosis.trace.ops import op_named
from autograd_diagnosis.trace.step_recorder import StepRecorder, share_rates
from autograd_diagnosis.trace.tables import WeakTable

MAX_SECTIONS = 32
MAX_ROWS = 256


class Description(Recorder):
    """Fills `collector.sections`: always with the terms, and with the rest if that is wanted."""

    level = Level.STEPS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._timeline_with = context.check(StepRecorder).timeline_with
        self._terms = context.check(LossTerms)
        self._rows: dict[tuple[str, TermOrigin], TermRow] = {}
        self._trained: dict[str, WeakTable[bool]] = defaultdict(WeakTable)  # By optimizer.
        self._last_step = 0
        self._has_built_optimizer = False
        self._by_optimizer: WeakTable[Section] = WeakTable()
        self._passes = 0  # Those of the step that is under way, with a closure's later ones.

    def backward_finished(self, backward: Backward) -> None:
        self._passes += backward.record is not None
        if backward.record is not None and not self.collector.has_optimizer:
            self._add_terms(self._section(""), [backward.record])

    def parameters_held(self, event: OptimizerEvent) -> None:
        self._has_built_optimizer = True

    def before_step(self, step: OptimizerEvent) -> None:
        record = step.record
        if record.number <= self._last_step:
            return  # The step is being run again.
        self._last_step = record.number
        section = self._section_of(step)
        section.steps += 1
        section.traced_steps += record.is_traced
        self._passes = len(record.passes)
        if record.loss is not None:
            section.loss.add(record.loss)
        values = self._add_terms(section, record.passes)
        if self.collector.settings.record_history and (timeline := self._timeline_with(record)):
            for curve, value in values.items():
                timeline.add_to_latest(curve, value)
        for origin in record.unreached_terms:
            self._row(section, origin)
        if not self.collector.settings.describes:
            return
        section.rates += [Course() for _ in record.rates[len(section.rates) :]]
        for course, rate in zip(section.rates, record.rates, strict=False):
            if rate is not None:
                course.add(rate)
        self._add_weights(section, record)
        section.schedulers.update(record.scheduler_steps)
        section.later_schedulers.clear()
        self._by_optimizer.put(step.optimizer, section)
        if len(section.clips) < MAX_ROWS:
            section.clips.update(dict.fromkeys((x.limit, x.is_by_norm) for x in record.clips))
        section.clipped_steps += any(x.unclipped_norm != x.gradient_norm for x in record.weights)
        section.modes[record.modes] += 1

    def after_step(self, step: OptimizerEvent) -> None:
        section = self._section(step.record.optimizer)
        if section.passes.length < section.steps:  # A step that is run again does not count.
            section.passes.add(self._passes)

    def scheduler_stepped(self, event: SchedulerEvent) -> None:
        optimizer = getattr(event.scheduler, "optimizer", None)
        if optimizer is None or event.is_initial:
            return
        for other, section in self._by_optimizer.pairs():
            if share_rates(optimizer, other):
                section.later_schedulers[type(event.scheduler).__name__] += 1

    def step_skipped(self, step: OptimizerEvent) -> None:
        self._section_of(step).skipped_steps += 1

    def program_ended(self) -> None:
        if "" in self.collector.sections:
            for origin in self._terms.unreached_terms():
                self._row(self._section(""), origin)

    def cell_started(self) -> None:
        self._rows.clear()
        self._trained.clear()
        self._last_step = 0

    def _section_of(self, step: OptimizerEvent) -> Section:
        if not self._has_built_optimizer:
            # It was built before the watch began, so the first passes did have an optimizer.
            self.collector.sections.pop("", None)
        return self._section(step.record.optimizer)

    def _section(self, optimizer: str) -> Section:
        sections = self.collector.sections
        if optimizer not in sections and len(sections) < MAX_SECTIONS:
            sections[optimizer] = Section(optimizer)
        return sections[optimizer] if optimizer in sections else Section(optimizer)

    def _add_terms(self, section: Section, passes: Sequence[PassRecord]) -> dict[str, float]:
        """Return each row's mean over the passes, by the name of its curve."""
        values: dict[int, tuple[TermRow, list[float]]] = {}
        for each in passes:
            rows = [self._row(section, term.origin) for term in each.terms]
            for row, term in zip(rows, each.terms, strict=True):
                if math.isfinite(term.weight):
                    row.weight.add(term.weight)
                    row.origins[term.origin].weight.add(term.weight)
                row.count.add(term.count)
                values.setdefault(id(row), (row, []))[1].append(term.value)
            for row, _ in values.values():
                row.most_in_a_pass = max(row.most_in_a_pass, sum(x is row for x in rows))
        for row, of_step in values.values():
            row.value.add(sum(of_step) / len(of_step))
        return {row.curve: row.value.last for row, _ in values.values()}

    def _row(self, section: Section, origin: TermOrigin) -> TermRow:
        if (row := self._rows.get((section.optimizer, origin))) is None:
            row, location = self._new_row(origin), self.spans.locate(origin.site)
            last_line, row.end_column = location.end
            row.lines = location.lines[row.line - 1 : last_line]
            row.curve = f"term {len(section.terms)}"
            if len(section.terms) < MAX_ROWS:
                row = section.terms.setdefault((row.place, row.source), row)
                self._rows[section.optimizer, origin] = row
            row.origins[origin] = TermCall(self._calls(origin))
        return row

    def _calls(self, origin: TermOrigin) -> tuple[str, ...]:
        frames = self.spans.user_frames(origin.site) if self.collector.settings.describes else []
        calls = []
        for frame in frames:
            location = locate(*frame)
            source = location.text(location.expression) if location.expression else ""
            calls.append(f"{self.spans.shown(location.path)}:{location.start[0]} {source}")
        return tuple(calls)

    def _new_row(self, origin: TermOrigin) -> TermRow:
        site = origin.site
        location = shown = self.spans.locate(site)
        place, module = self.spans.place(site), ""
        for span in self.spans.library_spans(site):
            code, offset = next(x for x in site.frames() if locate(*x).path == span.path)
            shown, module = locate(code, offset), site.module.rpartition(": ")[2]
            place = f"{os.path.basename(span.path)}:{span.line}"
        source = shown.text(shown.expression) if shown.expression else site.op
        if module:
            source = f"{module}: {site.op if op_named(site.op).is_loss else source}"
        return TermRow(location.path, location.start[0], place, source, shown is not location)

    def _add_weights(self, section: Section, record: StepRecord) -> None:
        trained = self._trained[section.optimizer]
        new = [x.tensor for x in record.weights if x.gradient_norm and id(x.tensor) not in trained]
        for tensor in new:
            trained.put(tensor, True)
        frozen = {
            id(each.tensor)
            for each in record.weights
            if each.gradient_norm is None and not each.tensor.requires_grad
        }
        # The models are listed when the answer may have changed, and ever more seldom otherwise.
        if not new and len(frozen) == section.frozen_weights and section.steps.bit_count() > 1:
            return
        section.frozen_weights = len(frozen)
        own = {id(each.tensor) for each in record.weights}
        zeros = {id(each.tensor) for each in record.weights if each.has_only_zeros}
        section.weights = {}
        for name, tensor in self._all_weights(record):
            if id(tensor) in trained:
                state = "trained and then frozen" if id(tensor) in frozen else "trained"
            elif id(tensor) not in own and self.state.leaf(tensor).is_in_optimizer:
                state = "another optimizer's"
            elif not tensor.requires_grad:
                state = "frozen"
            elif id(tensor) in zeros:
                state = "with gradients of zero"
            else:
                state = "without a gradient" if id(tensor) in own else "in no optimizer"
            if tensor.numel():
                section.weights[name] = tensor.numel(), state

    def _all_weights(self, record: StepRecord) -> Iterable[tuple[str, Tensor]]:
        """Yield the optimizer's weights, and the others of the models that they belong to."""
        roots = [self.state.sites.modules.root(each.tensor) for each in record.weights]
        models = list({id(x): x for x in roots if self.state.extras.is_module(x)}.values())
        for number, model in enumerate(models, 1):
            prefix = f"{type(model).__name__} {number}." if len(models) > 1 else ""
            for name, tensor in model.named_parameters():
                if not is_lazy(tensor):
                    yield prefix + name, tensor
        for weight, root in zip(record.weights, roots, strict=True):
            if root is weight.tensor:
                yield weight.name, weight.tensor
