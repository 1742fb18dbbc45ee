"""The one analysis of where names are assigned and read."""

import ast

import pytest

from autograd_diagnosis.source.names import Names

# `# sees` marks each line with a read that may see the value from the line `x = point()`.
PROGRAMS = {
    "straight": "use(x)\nx = point()\nuse(x)  # sees\nx += 1  # sees",
    "bound again": "x = point()\nx = f(x)  # sees\nuse(x)",
    "bound again by unpacking": "x = point()\na, x = f()\nuse(x)",
    "bound again in a branch": "x = point()\nif c:\n    x = 1\n    use(x)\nuse(x)  # sees",
    "bound again inside its branch": "if c:\n    x = point()\n    x = 1\nuse(x)",
    "a loop that may not run": "x = point()\nfor x in xs:\n    use(x)\nuse(x)  # sees",
    "a comprehension's variable": "x = point()\n[1 for x in xs]\nuse(x)  # sees",
    "an optional walrus": "x = point()\nc and (x := 1)\nuse(x)  # sees",
    "the next round": "while c:\n    use(x)  # sees\n    x = point()",
    "each round binds it first": "while c:\n    x = 1\n    use(x)\n    x = point()",
    "the loop's own variable": "for e in es:\n  for x in xs:\n    use(x)\n    x = point()",
    "continue": "while c:\n  use(x)  # sees\n  x = point()\n  if d:\n    continue\n  x = 1",
    "a handler": "try:\n    x = point()\n    x = f()\nexcept E:\n    use(x)  # sees",
    "a closure": "g = lambda: x  # sees\nx = point()",
}


@pytest.mark.parametrize("source", PROGRAMS.values(), ids=PROGRAMS)
def test_reads_after(source):
    names = Names(ast.parse(source))
    point = names.statement_of(names.mentions("point")[0])
    expected = {n for n, line in enumerate(source.splitlines(), 1) if line.endswith("# sees")}
    assert {read.lineno for read in names.reads_after(point, "x")} == expected


@pytest.mark.parametrize(
    ("source", "name", "values"),
    [
        ("x = 1\nx: int = 2\nx += 3", "x", ["1", "2"]),
        ("x, self.x = 1, 2", "self.x", ["2"]),
        ("d['a'] = 1\nd['b'] = 2", "d['a']", ["1"]),
        ("x = 1\nx, y = f()", "x", []),
        ("x = 1\nfor x in xs: pass", "x", []),
        ("def f(x):\n    x = 1", "x", []),
    ],
)
def test_values_of(source, name, values):
    assert list(map(ast.unparse, Names(ast.parse(source)).values_of(name))) == values


@pytest.mark.parametrize(
    ("source", "flag", "is_read"),
    [
        ("p.trainable = False", "trainable", False),
        ("if p.trainable: pass", "trainable", True),
        ("getattr(p, 'trainable', True)", "trainable", True),
        ("print(p.requires_grad)", "requires_grad", False),
        ("print(self.requires_grad)", "requires_grad", True),
        ("p.requires_grad_(False)", "requires_grad_", False),
    ],
)
def test_is_flag_read(source, flag, is_read):
    assert Names(ast.parse(source)).is_flag_read(flag) == is_read
