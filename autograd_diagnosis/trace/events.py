"""What checks are told. An event carries facts, and must not be kept: it holds tensors."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from types import FrameType
from typing import Any

from autograd_diagnosis.history.record import PassRecord, StepRecord
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.statements import FailingStatements
from autograd_diagnosis.trace.actors import Actor, actor_at
from autograd_diagnosis.trace.engine import Engine, Node, Tensor
from autograd_diagnosis.trace.errors import EngineError
from autograd_diagnosis.trace.ops import Op, Writes
from autograd_diagnosis.trace.sites import SiteRecorder
from autograd_diagnosis.trace.tables import LeafRecord, NodeRecord


def tensors_in(values: Iterable[Any], tensor_type: type, depth: int = 6) -> list[Tensor]:
    """Return the tensors among `values`, also in lists and tuples. A list may hold itself."""
    found = []
    for value in values:
        if isinstance(value, tensor_type):
            found.append(value)
        elif isinstance(value, (list, tuple)) and depth:
            found += tensors_in(value, tensor_type, depth - 1)
    return found


def values_in(value: Any, depth: int = 6) -> list[Any]:
    """Return what nested lists, tuples, dicts and dataclasses hold, or else the value itself."""
    if isinstance(value, dict):
        members = list(value.values())
    elif isinstance(value, list | tuple):
        members = list(value)
    elif is_dataclass(type(value)):
        members = [getattr(value, each.name, None) for each in fields(value)]
    else:
        return [value]
    return [each for member in members for each in values_in(member, depth - 1)] if depth else []


class Event:
    """Something that the program does. Its site is recorded only if a check asks for it."""

    name: str
    frame: FrameType | None
    sites: SiteRecorder
    _site: Site | None = None

    @property
    def site(self) -> Site:
        if self._site is None:
            self._site = self.sites.capture(self.name, self.frame)
        return self._site

    @property
    def actor(self) -> Actor:
        return actor_at(self.site)

    def let_go_of_frame(self) -> None:
        """Record the site now, while the frame still shows it."""
        self._site, self.frame = self.site, None


class Call(Event):
    """One outermost call on tensors."""

    detached_from = ""  # In a copy without graphs, the node that its first operand had.

    def __init__(
        self,
        op: Op,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        tensor_type: type,
        sites: SiteRecorder,
        frame: FrameType | None,
    ) -> None:
        self.op = op
        self.name = op.name
        self.function = function
        self.args = args
        self.kwargs = kwargs
        self.operands = tensors_in((*args, *kwargs.values()) if kwargs else args, tensor_type)
        self.sites = sites
        self.frame = frame
        self._site = None
        # The trace sets these as the call goes on.
        self.targets: Sequence[Tensor] = ()  # What it may write.
        self.versions: Sequence[int | None] = ()  # Those of the targets before the call.
        self.written: Sequence[Tensor] = ()  # What it did write.
        self.result: Any = None
        self.results: Sequence[Tensor] = ()  # The written tensors, then the other returned ones.
        self.records: Sequence[NodeRecord] = ()  # Those of the nodes that it made.
        self.custom_function: Any = None  # The class, where this is a custom Function's `apply`.

    def argument(self, keyword: str, position: int) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(keyword)

    def node_of_first_operand(self, engine: Engine) -> str:
        node = engine.grad_fn(self.operands[0]) if self.operands else None
        return self.detached_from if node is None else node.name()

    def inputs(self, lane: int = 0) -> list[Any]:
        """Return the arguments whose values the result depends on.

        An op on lists of tensors has a lane for each, and depends on that lane alone.
        """
        op = self.op
        values = [*self.args, *(value for key, value in self.kwargs.items() if key != "out")]
        if op.reads_no_tensor:
            return [value for value in values if isinstance(value, float)]
        if op.reads_first_only:
            return values[:1]
        if op.fills and op.writes is not None:
            values = values[1:]
        if op.has_lanes:
            return [v[lane] if isinstance(v, list | tuple) and v else v for v in values]
        return values

    def input_tensors(self, tensor_type: type) -> list[Tensor]:
        op = self.op
        if self.kwargs or op.writes or op.reads_no_tensor or op.reads_first_only or op.has_lanes:
            return tensors_in(self.inputs(), tensor_type)
        return self.operands

    def has_written(self, tensor: Tensor) -> bool:
        return any(tensor is each for each in self.written)


class CompiledSite(Site):
    """Where compiled code was called, with what an eager run of it has shown."""

    is_only_compiled_wrong = False
    doubt = "it could not be run again"  # Why no eager run has named an op inside it.

    def __init__(self, name: str, site: Site) -> None:
        super().__init__(site.op, site.stack, site.module)
        self.name = name  # Of the function, or of the module's class.
        self.locals = site.locals


class CompiledCall(Call):
    """A call of compiled code. It may write any operand, and its `result` is a list of tensors."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        run_eagerly: Callable[..., Any],
        arguments: tuple[tuple[Any, ...], dict[str, Any]],
        tensor_type: type,
        sites: SiteRecorder,
        frame: FrameType,
    ) -> None:
        op = Op(f"compiled {name}", f"compiled {name}", writes=Writes.ANY, is_compiled=True)
        super().__init__(op, function, [], {}, tensor_type, sites, frame)
        self.add_operands(each for each in values_in(arguments) if isinstance(each, tensor_type))
        self.arguments = arguments
        self.run_eagerly = run_eagerly
        self.may_step = False  # It can reach an optimizer.
        self.passes = 0  # How many backward passes it has begun.
        self._site = self.compiled_site = CompiledSite(name, self.site)

    def add_operands(self, tensors: Iterable[Tensor]) -> None:
        self.operands = list({id(each): each for each in (*self.operands, *tensors)}.values())
        self.args = self.operands

    def add_inputs(self, tensors: Iterable[Tensor]) -> None:
        """The call has read these, but has neither been given them nor written them."""
        self.args = [*self.args, *tensors]


@dataclass(eq=False)
class Assignment(Event):
    """An attribute of a module is about to be set."""

    sites: SiteRecorder
    frame: FrameType | None
    module: Any
    attribute: str
    value: Any
    name = "assignment"


@dataclass(eq=False)
class Clearing(Event):
    """Gradients are about to be dropped or zeroed."""

    sites: SiteRecorder
    frame: FrameType | None
    leaves: list[LeafRecord]
    optimizer: Any = None  # Set where this is an optimizer's `zero_grad`.
    # The passes whose last gradients this clears before any step has applied them.
    discarded_passes: list[PassRecord] = field(default_factory=list)
    name = "zero_grad"


@dataclass(eq=False)
class Clipping(Event):
    """Gradients have been clipped, by norm or by value."""

    sites: SiteRecorder
    frame: FrameType | None
    parameters: list[Tensor]
    limit: float
    total_norm: Tensor | None  # That from before the clip. A clip by value has none.
    name = "clip"


@dataclass(eq=False)
class SchedulerEvent(Event):
    """A learning rate scheduler has taken a step."""

    sites: SiteRecorder
    frame: FrameType | None
    scheduler: Any
    is_initial: bool = False  # This is the step that a scheduler takes when it is made.
    name = "step"


@dataclass(eq=False)
class Fetch(Event):
    """The program takes a batch from a data loader."""

    sites: SiteRecorder
    frame: FrameType | None
    dataset: Any
    sampler: Any  # It gives the indices of one batch at a time.
    batch: Any = None
    indices: Sequence[int] = ()  # Those of its rows in the data set, where they are known.
    name = "next"

    @property
    def batches_per_epoch(self) -> int:
        """It is 0 where that is not known."""
        try:
            return len(self.sampler) if self.indices else 0
        except (TypeError, NotImplementedError):
            return 0


@dataclass(eq=False)
class ModuleCall(Event):
    """The program calls a module from outside any module."""

    sites: SiteRecorder
    frame: FrameType | None
    module: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any = None
    name = "forward"


@dataclass(eq=False)
class OptimizerEvent(Event):
    """An optimizer gets parameters or takes a step."""

    sites: SiteRecorder
    frame: FrameType | None
    optimizer: Any
    parameters: list[tuple[Tensor, LeafRecord]]
    identity: int  # Unlike its `id`, this is never that of another optimizer.
    record: StepRecord  # It is filled for `before_step`, `after_step` and `step_skipped`.
    scaler: Any = None  # The loss scaler that took the step or skipped it.
    name = "step"

    @property
    def number(self) -> int:
        """Steps count from 1, over all optimizers."""
        return self.record.number


@dataclass(eq=False)
class ParallelForward(Event):
    """A model is wrapped for data-parallel training, or is called through that wrapper."""

    sites: SiteRecorder
    frame: FrameType | None
    wrapper: Any
    name = "forward"


@dataclass(eq=False)
class Reduction:
    """Sharded training is about to reduce some of this rank's gradients over all ranks."""

    backward: "Backward"
    gradients: list[tuple[Tensor, Tensor]]  # Each shard, with this rank's whole gradient for it.
    is_kept_back: bool  # Gradient sync is off, so they stay here until a later pass.
    sync_site: Site | None  # Where the program last switched the sync on or off.


@dataclass(eq=False)
class Receipt(Event):
    """A collective has brought values from other ranks, perhaps inside an op or a node."""

    sites: SiteRecorder
    frame: FrameType | None
    tensor: Tensor
    name = "collective"


class Region:
    """A checkpointed function, which runs in the forward pass and again in backward."""

    def __init__(self) -> None:
        self.runs = 0  # How many of its runs have begun.
        self.check_data: dict[object, Any] = {}  # Each check uses a key of its own.


class NodeRun:
    """One node while a pass runs it. Each device runs its nodes on a thread of its own."""

    detached_saved: Sequence[Tensor] | None = None  # In a copy that outlives the run.

    def __init__(
        self,
        backward: "Backward",
        node: Node,
        record: NodeRecord | None,
        grad_outputs: Sequence[Tensor | None] | None,
    ) -> None:
        self.backward = backward
        self.node = node
        self.record = record
        self.grad_outputs = grad_outputs
        self.grad_inputs: Sequence[Tensor | None] = ()  # Set once the node has finished.
        self.first_sequence_nr: int | None = None  # Set where its backward builds a graph.

    def saved(self, engine: Engine) -> Sequence[Tensor]:
        if self.detached_saved is not None:
            return self.detached_saved
        return engine.saved(self.node) or ()


@dataclass(eq=False, slots=True)
class Backward:
    """One backward pass, while it runs."""

    site: Site
    number: int  # It counts the outermost passes of one test or script.
    serial: int  # It counts up over all passes, on the clock of `tables.now`.
    roots: list[Tensor]
    gradients: list[Tensor | None]  # Those that the caller gave for the roots.
    inputs: list[Tensor | None]
    retains: bool
    accumulates: bool
    outer: "Backward | None"
    record: PassRecord | None = None  # An outermost pass that accumulates has one.
    leaves: list[Tensor] = field(default_factory=list)  # Those whose `.grad` it adds to.
    # By the id of a shard, the whole gradient that waits while gradient sync is off.
    kept_back: dict[int, Tensor] = field(default_factory=dict)
    running: dict[Node, NodeRun] = field(default_factory=dict)
    # By thread, the last hook to start and the forward op that it was registered for.
    hooks: dict[int, tuple[Any, Site | None]] = field(default_factory=dict)
    has_run_hooks: bool = False
    builds_graph: bool = False
    # Once it has finished: each leaf with its `.grad`, or each input of `grad()` with its result.
    arrivals: list[tuple[Tensor, Tensor | None]] = field(default_factory=list)
    check_data: dict[object, Any] = field(default_factory=dict)  # As on a node's record.
    inner_error: int = 0  # The id of an error that a nested pass has seen.
    is_over: bool = False

    @property
    def run(self) -> NodeRun | None:
        """The node that is running. After an error, that is the one which raised it."""
        return next(iter(list(self.running.values())), None)

    @property
    def node(self) -> Node | None:
        run = self.run
        return None if run is None else run.node

    def end(self) -> None:
        """Let go of all tensors, as a device's thread goes on pointing at its last pass."""
        self.is_over = True
        self.roots, self.gradients, self.inputs, self.leaves, self.arrivals = [], [], [], [], []
        self.running, self.hooks, self.check_data, self.kept_back = {}, {}, {}, {}


@dataclass
class Failure:
    """An error, or an exit with a status other than 0, has ended the program."""

    error: EngineError
    statements: FailingStatements
