"""Where a name is assigned and read. The checks, the static check and the fixes all ask here."""

import ast
from collections import defaultdict
from collections.abc import Iterator

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
_RUNS_LATER = FunctionNode | ast.Lambda | ast.GeneratorExp


class Names:
    """An index of the names in one function, class or file.

    A name is given as its source text: `x`, `self.h` or `state['h']`.
    """

    def __init__(self, scope: ast.AST) -> None:
        self.scope = scope
        self.parameters: list[ast.arg] = []
        self.nonlocals: set[str] = set()  # Those declared `global` or `nonlocal`.
        self._parents: dict[ast.AST, ast.AST] = {}
        self._by_word: defaultdict[str, list[ast.expr]] = defaultdict(list)
        for node in ast.walk(scope):
            self._parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            match node:
                case ast.Name(id=word) | ast.Attribute(attr=word) | ast.Constant(str(word)):
                    self._by_word[word].append(node)
                case ast.Subscript():
                    self._by_word["]"].append(node)
                case ast.arg():
                    self.parameters.append(node)
                case ast.Global(names) | ast.Nonlocal(names):
                    self.nonlocals.update(names)

    def path_to(self, node: ast.AST) -> list[ast.AST]:
        """Return `node` and the nodes around it, innermost first, without the scope itself."""
        path = []
        while node is not self.scope:
            path.append(node)
            node = self._parents[node]
        return path

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(
            each for each in (*self.path_to(node), self.scope) if isinstance(each, ast.stmt)
        )

    def with_word(self, word: str) -> list[ast.expr]:
        """Return each variable `word`, each attribute `x.word` and each string "word"."""
        return self._by_word.get(word, [])

    def mentions(self, name: str) -> list[ast.expr]:
        word = "]" if name.endswith("]") else name.rpartition(".")[2]
        return [node for node in self.with_word(word) if ast.unparse(node) == name]

    def reads(self, name: str) -> list[ast.expr]:
        """`x += y` counts as a read of `x`, and not as a binding: it keeps the same object."""
        return [node for node in self.mentions(name) if not self._binds(node)]

    def bindings(self, name: str) -> list[ast.expr]:
        return [node for node in self.mentions(name) if self._binds(node)]

    def value_of(self, binding: ast.expr) -> ast.expr | None:
        """Return what a binding is given, or None for a loop's variable, unpacking and the like."""
        return dict(assignments(self.statement_of(binding))).get(binding)

    def values_of(self, name: str) -> list[ast.expr]:
        """Return every value that a name may have, or nothing if one of them is not known."""
        values = list(map(self.value_of, self.bindings(name)))
        is_known = all(values) and not any(each.arg == name for each in self.parameters)
        return list(filter(None, values)) if is_known else []

    def reads_after(self, point: ast.expr | ast.stmt, name: str) -> list[ast.expr]:
        """Return the reads that may see the value which `name` has once `point` has run."""
        binders = {self.statement_of(each) for each in self.bindings(name) if self._is_target(each)}
        loops = [node for node in self.path_to(point) if isinstance(node, ast.For | ast.While)]
        last = self._next_binder(point, binders)
        found = []
        for read in self.reads(name):
            path = self.path_to(read)
            if start_of(read) >= end_of(point):
                since = end_of(point) if last is None or start_of(read) < end_of(last) else None
            else:  # It can only run in the next round of a loop.
                since = next((start_of(loop) for loop in loops if loop in path and not last), None)
            earlier = (each for node in path for each in self._run_before(node) if each in binders)
            is_reached = since is not None and all(start_of(each) < since for each in earlier)
            if is_reached or any(isinstance(node, _RUNS_LATER) for node in path):
                found.append(read)
        return found

    def is_flag_read(self, flag: str, owner: str = "self") -> bool:
        """Say whether the code reads an attribute `flag`, also by a string as in `getattr`.

        Every tensor has `requires_grad`, so for that only a read on `self` or `owner` counts.
        """
        for node in self.with_word(flag):
            match node, self._parents[node]:
                case ast.Attribute(), ast.Call(func=callee) if callee is node:
                    continue
                case (ast.Attribute(value=on, ctx=ast.Load()), _) | (
                    ast.Constant(),
                    ast.Call(args=[on, *_]) | (ast.expr() as on),
                ) if flag != "requires_grad" or ast.unparse(on) in ("self", owner):
                    return True
        return False

    def _binds(self, node: ast.expr) -> bool:
        is_stored = isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)
        return is_stored and not isinstance(self._parents[node], ast.AugAssign)

    def _is_target(self, binding: ast.expr) -> bool:
        """Say whether its statement always makes the binding, unlike a `:=` or a comprehension."""
        outer = (each for each in self.path_to(binding)[1:] if not isinstance(each, ast.Tuple))
        return isinstance(next(outer), ast.Assign | ast.For) or bool(self.value_of(binding))

    def _block_of(self, node: ast.AST) -> list[ast.stmt]:
        blocks = (value for _, value in ast.iter_fields(self._parents[node]))
        return next((each for each in blocks if isinstance(each, list) and node in each), [])

    def _run_before(self, node: ast.AST) -> Iterator[ast.stmt]:
        """Yield the earlier statements of a statement's block, and the `for` whose body it is."""
        if isinstance(node, ast.stmt):
            block, parent = self._block_of(node), self._parents[node]
            yield from (each for each in block[: block.index(node)] if not hasattr(each, "body"))
            if isinstance(parent, ast.For) and block is parent.body:
                yield parent

    def _next_binder(self, point: ast.AST, binders: set[ast.stmt]) -> ast.stmt | None:
        """Return the one of `binders` that is sure to run after `point`, in the same block."""
        statement = self.statement_of(point)
        is_in_try = any(isinstance(node, ast.Try | ast.TryStar) for node in self.path_to(point))
        if is_in_try or hasattr(statement, "body") or isinstance(statement, ast.Match):
            return None
        block = self._block_of(statement)
        for later in block[block.index(statement) + 1 :]:
            if any(isinstance(node, ast.Break | ast.Continue) for node in ast.walk(later)):
                break
            if later in binders and not hasattr(later, "body"):
                return later
        return None


def assignments(statement: ast.AST) -> list[tuple[ast.expr, ast.expr]]:
    """Return the targets and values of `x = y`, `x: T = y` or `a, b = y, z`."""
    match statement:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            return list(zip(targets, values, strict=True))
        case ast.Assign([target], value) | ast.AnnAssign(target=target, value=ast.expr() as value):
            return [(target, value)]
    return []


def variables_in(tree: ast.AST | None) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} if tree else set()


def last_name(node: ast.AST) -> str:
    """Return `relu` for `relu` or `torch.nn.functional.relu`, and "" for other expressions."""
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def start_of(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.lineno, node.col_offset


def end_of(node: ast.expr | ast.stmt) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0
