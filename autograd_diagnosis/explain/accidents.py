"""The ways in which a weight misses its optimizer by accident.

A backbone, a teacher or a target network that is simply left out shows none of them.
"""

import ast
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from autograd_diagnosis.history.record import OutsiderRecord
from autograd_diagnosis.model.words import quoted
from autograd_diagnosis.source.definitions import attribute_definition
from autograd_diagnosis.source.leaves import make_leaf_last
from autograd_diagnosis.source.names import last_name
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location
from autograd_diagnosis.source.user_code import package_of
from autograd_diagnosis.trace.actors import Actor, actor_at
from autograd_diagnosis.trace.engine import Tensor
from autograd_diagnosis.trace.events import Assignment, Call, OptimizerEvent
from autograd_diagnosis.trace.graph import nodes_behind
from autograd_diagnosis.trace.handler import Context, Recorder
from autograd_diagnosis.trace.tables import WeakTable, now

MAX_NODES = 8  # So many may lie between a parameter and the tensor that a module stores for it.
MAX_NESTING = 3
_CONTAINERS = (list, tuple, set, dict)


@dataclass
class Accident:
    """The line that keeps a weight from its optimizer."""

    site: Site
    location: Location
    label: str
    help: str
    fix: str = ""
    name: str = ""  # The weight's, where no module knows it.
    may_be_an_input: bool = False  # It is no accident if the program asks for the gradient.

    @property
    def key(self) -> object:
        return self.location.path, self.location.start


class Late(NamedTuple):
    """A module or a parameter was put into a model, or unfrozen, while an optimizer existed."""

    site: Site
    time: int
    replaces_trained: bool = False  # What it replaces had a weight in an optimizer.


class PlainAttributes(WeakTable[dict[str, Site]]):
    """For each module, where its containers and its unregistered tensors were set."""


@dataclass
class _Attribute:
    """One of those attributes, as it is at a step."""

    module: Any
    site: Site
    value: Any
    location: Location | None = None  # Where it was set, if that was before the watch began.
    accident: Accident | None = None


class _Place(NamedTuple):
    """Where such an attribute holds a leaf."""

    attribute: _Attribute
    path: str
    item: Any  # The leaf, or the layer that it belongs to.


class Accidents(Recorder):
    """Notes how models are put together, to tell later why a weight was left out."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._modules = self.state.sites.modules
        self._extras = self.state.extras
        self._plain = self.state.table(PlainAttributes)
        self._set_unseen: WeakTable[dict[str, Location]] = WeakTable()  # By the module.
        self._places: WeakTable[dict[int, list[_Place]]] = WeakTable()  # By the step's event.
        self._born: WeakTable[int] = WeakTable()  # When each module was first seen.
        self._late: WeakTable[Late] = WeakTable()
        self._unfrozen: WeakTable[Late] = WeakTable()
        self._frozen_at: WeakTable[int] = WeakTable()
        self._found: WeakTable[Accident | None] = WeakTable()  # By the weight.
        self._built: Late | None = None  # The last time that any optimizer got parameters.

    def parameters_held(self, event: OptimizerEvent) -> None:
        self._built = Late(event.site, now())

    def before_write(self, call: Call) -> None:
        if call.name != "requires_grad_" or not self._extras.is_parameter(call.operands[0]):
            return
        tensor, *flag = [*call.args, *call.kwargs.values()]
        if tensor.requires_grad and not all(flag):
            self._frozen_at.put(tensor, now())
        elif all(flag) and not tensor.requires_grad and self._built is not None:
            self._unfrozen.put(tensor, Late(call.site, now()))

    def attribute_set(self, assignment: Assignment) -> None:
        module, name, value = assignment.module, assignment.attribute, assignment.value
        born = self._born.find(module) or self._born.put(module, now())
        if self._extras.is_module(value) or self._extras.is_parameter(value):
            if self._built is not None:
                old = next(
                    (m[name] for m in (module._modules, module._parameters) if name in m), None
                )
                earlier = self._late.find(old)  # Sharding may replace a weight twice.
                replaces_trained = old is not value and self._has_weight_in_optimizer(old)
                replaces_trained |= earlier is not None and earlier.replaces_trained
                if replaces_trained or born < self._built.time:
                    self._late.put(value, Late(assignment.site, now(), replaces_trained))
        elif self._may_hide_weights(value):
            sites = self._plain.find(module)
            sites = self._plain.put(module, {}) if sites is None else sites
            sites[name] = assignment.site

    def find(self, outsider: OutsiderRecord, step: OptimizerEvent) -> Accident | None:
        """The search runs once for a leaf. An input has only one step, and so is never searched."""
        is_due = outsider.is_parameter or outsider.steps_with_gradient > 1
        if is_due and outsider.got_gradient and id(outsider.tensor) not in self._found:
            self._found.put(outsider.tensor, self._search(outsider.tensor, step))
        return None if outsider.is_updated_by_hand else self._found.find(outsider.tensor)

    def explains(self, step: OptimizerEvent) -> bool:
        """Say whether an accident keeps some weight from the optimizer of `step`."""
        return any(self.find(each, step) for each in step.record.outsiders)

    def _search(self, tensor: Tensor, step: OptimizerEvent) -> Accident | None:
        if self._is_borrowed(tensor):
            return None
        return (
            self._hidden(tensor, step)
            or self._added_late(tensor)
            or self._unfrozen_late(tensor)
            or self._made_in_forward(tensor)
            or self._optimizer_has_other_weights(tensor, step)
        )

    def _may_hide_weights(self, value: object) -> bool:
        if isinstance(value, self.engine.tensor_type):
            return bool(value.requires_grad)  # type: ignore[attr-defined]
        if type(value) is tuple:
            return bool(value) and not isinstance(value[0], int | float | str)
        return isinstance(value, list | dict | set)

    def _is_borrowed(self, tensor: Tensor) -> bool:
        """A layer in eval mode is there to be used, not to be trained."""
        holders = self._modules.holders(tensor)
        return bool(holders) and not holders[0][0].training and holders[-1][0].training

    def _hidden(self, tensor: Tensor, step: OptimizerEvent) -> Accident | None:
        places = self._places.find(step) or self._places.put(step, self._places_by_leaf(step))
        for attribute, path, item in places.get(id(tensor), ()):
            module, value = attribute.module, attribute.value
            if self._is_hidden(module, value, tensor, item):
                name = f"{self._modules.path(module)}.{path}".removeprefix(".")
                if attribute.accident is None or not isinstance(value, _CONTAINERS):
                    attribute.accident = self._explain_hidden(attribute, tensor)
                is_plain_tensor = not self._extras.is_parameter(tensor)
                return replace(attribute.accident, name=name, may_be_an_input=is_plain_tensor)
        return None

    def _places_by_leaf(self, step: OptimizerEvent) -> dict[int, list[_Place]]:
        """One search serves all leaves, as a plain list may hide hundreds of layers."""
        places: dict[int, list[_Place]] = {}
        for name, attribute in self._attributes(step):
            for path, leaf, item in self._weights_in(attribute.value, name):
                places.setdefault(id(leaf), []).append(_Place(attribute, path, item))
        return places

    def _attributes(self, step: OptimizerEvent) -> Iterator[tuple[str, _Attribute]]:
        for module, sites in self._plain.pairs():
            for name, site in list(sites.items()):
                yield name, _Attribute(module, site, vars(module).get(name))
        roots = (self._modules.root(tensor) for tensor, _ in step.parameters)
        models = {id(each): each for each in roots if self._extras.is_module(each)}
        for module in (each for model in models.values() for each in model.modules()):
            if id(module) not in self._set_unseen:
                self._set_unseen.put(module, dict(self._definitions(module)))
            for name, location in self._set_unseen[id(module)].value.items():
                yield name, _Attribute(module, step.site, vars(module).get(name), location)

    def _definitions(self, module: Any) -> Iterator[tuple[str, Location]]:
        """Find in the source the plain attributes that were set before the watch began.

        Nobody saw whether their layers were loaded or copied, so the source must show them made.
        """
        seen = {"_modules", "_parameters", "_buffers", *(self._plain.find(module) or ())}
        for name, value in list(vars(module).items()):
            if name in seen or not self._may_hide_weights(value):
                continue
            classes = {
                type(item).__name__
                for _, leaf, item in self._weights_in(value, name)
                if self._extras.is_parameter(leaf) and not self._modules.holders(item)
            }
            if not classes:
                continue
            location = attribute_definition(module, name, self.spans.is_user_code)
            if location and classes <= _calls_for_attribute(location, name):
                yield name, location

    def _weights_in(
        self, value: Any, path: str, depth: int = 0
    ) -> Iterator[tuple[str, Tensor, Any]]:
        """Yield each leaf in an attribute, with its name and the item that it belongs to."""
        if self._extras.is_module(value):
            yield from ((f"{path}.{name}", each, value) for name, each in value.named_parameters())
        elif isinstance(value, self.engine.tensor_type):
            nodes = list(
                itertools.islice(nodes_behind([self.engine.grad_fn(value)]), MAX_NODES + 1)
            )
            leaves = [value] if not nodes else map(self.engine.leaf, nodes)
            if len(nodes) <= MAX_NODES:
                yield from ((path, leaf, leaf) for leaf in leaves if leaf is not None)
        elif isinstance(value, _CONTAINERS) and depth < MAX_NESTING:
            for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
                yield from self._weights_in(item, f"{path}[{key!r}]", depth + 1)

    def _is_hidden(self, module: Any, value: Any, tensor: Tensor, item: Any) -> bool:
        if self._modules.holders(item):  # It is registered, here or in another model.
            return False
        if self._extras.is_module(item):
            storage = self.state.known_storage(tensor)
            is_loaded = (
                storage and storage.last_write and actor_at(storage.last_write) is Actor.STATE_LOAD
            )
            # A list of one is the usual way to keep a teacher out of `parameters()` on purpose.
            is_alone = not isinstance(value, dict) and len(value) == 1 and item in value
            if is_loaded or is_alone or not item.training or self._is_copy(tensor):
                return False
        parameters = list(self._modules.root(module).parameters())
        is_registered = any(each is tensor for each in parameters)
        return not is_registered and (
            not parameters or self._has_weight_in_optimizer(self._modules.root(module))
        )

    def _explain_hidden(self, attribute: _Attribute, tensor: Tensor) -> Accident:
        site, value = attribute.site, attribute.value
        location = attribute.location or self.spans.locate(site)
        statement = location.statement
        given = statement.value if isinstance(statement, ast.Assign | ast.AnnAssign) else None
        location = location if given is None else location.of(given)
        is_plain_tensor = not self._extras.is_parameter(tensor)
        fix = ""
        if not isinstance(value, self.engine.tensor_type):
            label = f"a plain {type(value).__name__} hides them from parameters()"
            container, inner = self._container_for(value)
            help = f"keep them in an `nn.{container}`"
            if inner:
                help += f", and make each container inside it an `nn.{'` or an `nn.'.join(inner)}`"
            items = value.values() if isinstance(value, dict) else value
            fits = self._extras.is_module if "Module" in container else self._extras.is_parameter
            has_names = not isinstance(value, dict) or all(isinstance(key, str) for key in value)
            if given and has_names and all(map(fits, items)) and (nn := _name_of_nn(location)):
                fix = f"{nn}.{container}({_contents(location, given)})"
        elif value is tensor:
            label = "a plain tensor is not among parameters()"
            help = "wrap it in `nn.Parameter`"
            if given is not None and (nn := _name_of_nn(location)):
                fix = f"{nn}.Parameter({location.text(given)})"
        else:
            label = "this is the result of an op on the weight, so the module does not register it"
            help = "apply the op first, and wrap its result in `nn.Parameter` last"
            if not is_plain_tensor and (leaf_last := make_leaf_last(location)) is not None:
                fix = leaf_last[1]
        help = f"write {quoted(fix)}" if fix else help
        return Accident(site, location, label, help, fix)

    def _container_for(self, value: Any, depth: int = 1) -> tuple[str, list[str]]:
        """Return the class that registers what a container holds, and those for the ones inside."""
        items = list(value.values() if isinstance(value, dict) else value)
        nested = [x for x in items if isinstance(x, _CONTAINERS)] if depth < MAX_NESTING else []
        inner = [self._container_for(each, depth + 1) for each in nested]
        kind = "Module" if nested or any(map(self._extras.is_module, items)) else "Parameter"
        names = {name for first, others in inner for name in (first, *others)}
        return f"{kind}{'Dict' if isinstance(value, dict) else 'List'}", sorted(names)

    def _added_late(self, tensor: Tensor) -> Accident | None:
        if self._built is None:
            return None
        holders = [holder for holder, _ in self._modules.holders(tensor)]
        is_new = self.state.leaf(tensor).made_at > self._built.time and not self._is_copy(tensor)
        for member in (tensor, *holders):
            late = self._late.find(member)
            if late is None or late.time < self._built.time:
                continue
            if late.replaces_trained or (is_new and self._has_weight_in_optimizer(holders[-1])):
                help = f"build the optimizer ({self.spans.place(self._built.site)}) after this line"
                in_place = "keep the parameter and write into it with `copy_` under `no_grad`"
                if late.site.module:  # A forward pass sets it.
                    help = f"make it once, in `__init__`; to change it, {in_place}"
                elif self.collector.step_count:
                    help += f", or {in_place}"
                label = "this is set after the optimizer was built"
                return Accident(
                    late.site, self.spans.locate(late.site).whole_statement(), label, help
                )
        return None

    def _unfrozen_late(self, tensor: Tensor) -> Accident | None:
        late, frozen_at = self._unfrozen.find(tensor), self._frozen_at.find(tensor)
        if late is None or frozen_at is None or self._built is None:
            return None
        is_in_trained_model = self._has_weight_in_optimizer(self._modules.root(tensor))
        if not (frozen_at < self._built.time < late.time and is_in_trained_model):
            return None
        label = "this unfreezes what was frozen when the optimizer was built"
        help = "give them to the optimizer here, with `add_param_group`"
        return Accident(late.site, self.spans.locate(late.site).whole_statement(), label, help)

    def _made_in_forward(self, tensor: Tensor) -> Accident | None:
        made = self.state.leaf(tensor).made
        if made is None or made.op != "Parameter" or not made.module or self._is_copy(tensor):
            return None
        site = self._outside_constructors(made)
        label = "this makes new weights in each forward pass"
        help = "make the layer once, in `__init__`"
        return Accident(site, self.spans.locate(site), label, help, may_be_an_input=True)

    def _optimizer_has_other_weights(self, tensor: Tensor, step: OptimizerEvent) -> Accident | None:
        """The optimizer holds the weights of an earlier or another model, which nothing uses."""
        leaf = self.state.leaf(tensor)
        unused = [
            each
            for each, record in step.parameters
            if each.requires_grad and not record.last_backward_with_gradient
        ]
        is_flat = self._extras.is_flat_parameter(tensor)
        if self._built is None or not any(is_flat or x.shape == tensor.shape for x in unused):
            return None
        if not self._extras.is_parameter(tensor):
            return None
        is_idle = not any(each.last_backward_with_gradient for _, each in step.parameters)
        if leaf.made and leaf.made_at > self._built.time and (is_idle or not self._is_copy(tensor)):
            site = self._outside_constructors(leaf.made)
            label = "these are made after the optimizer, which holds the earlier ones"
            help = f"build the optimizer ({self.spans.place(self._built.site)}) after this line"
            return Accident(site, self.spans.locate(site), label, help)
        if not is_idle:
            return None
        label = "none of the weights that this optimizer holds gets a gradient"
        help = "give it the parameters of the model that computes the loss"
        return Accident(self._built.site, self.spans.locate(self._built.site), label, help)

    def _has_weight_in_optimizer(self, member: Any) -> bool:
        tensors = member.parameters() if self._extras.is_module(member) else [member]
        return any(
            (leaf := self.state.leaves.find(each)) and leaf.is_in_optimizer for each in tensors
        )

    def _is_copy(self, tensor: Tensor) -> bool:
        made = self.state.leaf(tensor).made
        return made is not None and actor_at(made) is Actor.COPY

    def _outside_constructors(self, site: Site) -> Site:
        """Return the call that has built a whole model, from the site of one of its weights."""
        depths = [
            depth
            for depth, (code, _) in enumerate(site.frames())
            if code.co_name == "__init__"
            # A forked process runs inside a constructor of the standard library.
            and (self.spans.is_user_code(code.co_filename) or package_of(code.co_filename))
        ]
        return Site(site.op, site.outer(depths[-1] + 1).stack, site.module) if depths else site


def _calls_for_attribute(location: Location, name: str) -> set[str | None]:
    """Return what is called by the statements of one method that mention an attribute."""
    method = ast.walk(location.scope) if location.scope is not None else ()
    simple = (x for x in method if isinstance(x, ast.Assign | ast.AnnAssign | ast.Expr))
    return {
        last_name(node.func)
        for nodes in (list(ast.walk(each)) for each in simple)
        if any(isinstance(node, ast.Attribute) and node.attr == name for node in nodes)
        for node in nodes
        if isinstance(node, ast.Call)
    }


def _name_of_nn(location: Location) -> str:
    imported = location.syntax.imported_names if location.syntax else set()
    if "nn" in imported:
        return "nn"
    return "torch.nn" if "torch" in imported else ""


def _contents(location: Location, value: ast.expr) -> str:
    """Return the text to wrap: `branches` for `list(branches)`, and nothing for `[]`."""
    match value:
        case ast.Call(func=ast.Name(id="list" | "tuple"), args=[inner]):
            return location.text(inner)
        case (
            ast.List(elts=[]) | ast.Dict(keys=[]) | ast.Call(args=[], keywords=[], func=ast.Name())
        ):
            if not isinstance(value, ast.Call) or location.text(value) in ("list()", "dict()"):
                return ""
        case ast.Tuple(elts=items):
            return f"[{', '.join(map(location.text, items))}]"
    assert location.syntax is not None
    return location.syntax.text(value)
