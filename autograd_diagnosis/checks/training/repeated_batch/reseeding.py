"""Finds the line that seeds a random generator in each step. No engine sends an event for that."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from autograd_diagnosis.source.names import FunctionNode, last_name
from autograd_diagnosis.source.sites import Site
from autograd_diagnosis.source.spans import Location, Spans, locate

_SEEDS = re.compile(r"(?i)(^|_)(re)?seed(_|$)|^(default_rng|RandomState|Random|set_rng_state)$")


def reseeding_before(draw: Site, step: Site, spans: Spans) -> Location | None:
    """Look at the code that leads to `draw`, out to the loop that also has `step` in it."""
    of_step = dict(step.frames())
    for code, offset in draw.frames():
        if not spans.is_user_code(code.co_filename):
            if of_step.get(code) == offset:
                return None  # The loop is a library's.
            continue
        location = locate(code, offset)
        around_step = locate(code, of_step[code]).enclosing() if code in of_step else []
        loops = [x for x in location.enclosing() if isinstance(x, ast.For | ast.While)]
        loop = next((each for each in reversed(loops) if each in around_step), None)
        body = getattr(loop or location.scope, "body", [])
        for call in _calls_in(body if isinstance(body, list) else [body]):
            has_run = loop is not None or call.lineno <= location.end[0]
            if has_run and (found := _seeding(call, location)):
                return found
        if loop:
            return None
    return None


def _seeding(call: ast.Call, location: Location) -> Location | None:
    """Return the call if it seeds, or else the one that does so in the function that it calls."""
    name, syntax = last_name(call.func), location.syntax
    if _SEEDS.search(name):
        return location.of(call)
    if syntax is None:
        return None
    scopes = [syntax.tree, *location.enclosing()]
    if isinstance(call.func, ast.Attribute):
        scopes = [each for each in syntax.tree.body if isinstance(each, ast.ClassDef)]
    for node in (child for scope in scopes for child in ast.iter_child_nodes(scope)):
        if isinstance(node, FunctionNode) and node.name == name:
            inner = (each for each in _calls_in(node.body) if _SEEDS.search(last_name(each.func)))
            if found := next(inner, None):
                return replace(location.of(found), function=name)
    return None


def _calls_in(nodes: Iterable[ast.AST]) -> Iterator[ast.Call]:
    for node in nodes:
        if isinstance(node, ast.Call):
            yield node
        if not isinstance(node, FunctionNode | ast.ClassDef):
            yield from _calls_in(ast.iter_child_nodes(node))
