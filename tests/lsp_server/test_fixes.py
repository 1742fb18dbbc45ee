"""Which rewrites are offered. `test_cases.py` runs the code after them."""

import textwrap

import pytest
from pygls.workspace import PositionCodec

from autograd_diagnosis.model.finding import Role
from autograd_diagnosis.model.kinds import Kind
from autograd_diagnosis.source.ignores import ignored_kinds
from lsp_server.fixes.actions import code_actions
from lsp_server.markers import Marker, Place
from lsp_server.sources import Document
from tests.lsp_server.editor import applied, finding, span


def unmarked(marked):
    return marked.replace("«", "").replace("»", "")


@pytest.fixture
def actions(tmp_path):
    """The fixes for the code between « and »."""

    def actions(marked, kind=Kind.INPLACE_CONFLICT, module=""):
        text = unmarked(marked)
        file = tmp_path / "model.py"
        file.write_bytes(text.encode())
        code = marked[marked.index("«") + 1 : marked.index("»")].replace("\r", "")
        document = Document(file.as_uri(), str(file), text, PositionCodec())
        cause = Place(document, span(Role.CAUSE, file, code, module=module))
        marker = Marker(finding(file, code, kind=kind), cause, [], None, is_static=False)
        return code_actions(marker)

    return actions


@pytest.fixture
def offered(actions):
    """The text after each fix."""

    def offered(marked, *arguments, **named):
        return [applied(unmarked(marked), each) for each in actions(marked, *arguments, **named)]

    return offered


def function(body):
    return "def f(self, x):\n" + textwrap.indent(body, "    ") + "\n"


@pytest.mark.parametrize(
    ("body", "fixed"),
    [
        ("y = x.exp()\n«y *= a + b»", "y = y * (a + b)"),
        ("y = x.exp()\n«y.clamp_(min=0)»", "y = y.clamp(min=0)"),
        ("y = x.exp()\n«y[:, 0] *= 2»", "y = y.clone()\n    y[:, 0] *= 2"),
        ("y = x.exp()\n«y[0] *= 2»", "y = y.clone()\n    y[0] *= 2"),
        ("y = x.exp()\n«y.zero_()»", "y = y.clone()\n    y.zero_()"),
        ("y = x.exp()\n«y.gt_(0)»", "y = y.clone()\n    y.gt_(0)"),
        ("for _ in x:\n    y = f(x)\n    «y += 1»\n    self.kept.append(y)", "y = y + 1"),
        ("y = x.exp()\nprint(y)\nn = y.size(0)\n«y /= n»\nreturn y, n", "y = y / n"),
        ("return self.fc(x) + «F.relu(x, inplace=True)»", "F.relu(x, inplace=False)"),
        ("y = x.exp()\n«y[0]» = 0", "y = y.clone()\n    y[0] = 0"),
        ("y = x.exp()\ny = «F.relu(y, inplace=True)»\nreturn y", "F.relu(y, inplace=False)"),
        ("skip = x\nx = x.exp()\n«x += skip»\nreturn x, skip", "x = x + skip"),
        ("«x += 1»\nreturn x", "x = x + 1"),
        ("y = self.fc(x)\n«y[0]» = y[1] * y[2]", "fc(x)\n    y[0] = y[1].clone() * y[2].clone()"),
        ("y = x.exp()\n«y[0] = y[1] * x»", "y = y.clone()\n    y[0] = y[1].clone() * x"),
        ("«self.h[t + 1] = cell(self.h[t])»", "cell(self.h[t].clone())"),
        ("a, h = x.exp(), zeros(3)\n«h[1] = cell(h[0])»", "(3)\n    h[1] = cell(h[0].clone())"),
        ("«self.h += cell(self.h)»", "self.h += cell(self.h.clone())"),
        ("return nn.Sequential(nn.ReLU(), «nn.Dropout(inplace=True)»)", "Dropout(inplace=False)"),
    ],
)
def test_a_mechanical_rewrite(offered, body, fixed):
    rewritten, _ = offered(function(body))
    assert fixed in rewritten


@pytest.mark.parametrize(
    "body",
    [
        "y = x.exp()\nz = y[0]\n«z *= 2»\nreturn y",
        "y = x.exp()\nz = y.view(-1)\n«y *= 2»\nreturn z",
        "y = x.exp()\nz = y\nif a:\n    z = y.clone()\n«z *= 2»\nreturn y",
        "y = x.exp()\nkept = []\nkept.append(y)\n«y *= 2»\nreturn kept",
        "y = x.exp()\nself.last = y\n«y *= 2»\nreturn y",
        "y = self.last = x.exp()\n«y *= 2»\nreturn y",
        "y = x.exp()\nz = y.T\nwhile a:\n    use(z)\n    «y *= 2»",
        "y = self.buffer\n«y.mul_(2)»\nreturn y",
        "for y in x:\n    «y.mul_(2)»",
        "«x.mul_(2)»",
        "«other.mul_(2)»\nreturn other",
        "global y\ny = x.exp()\n«y *= 2»",
        "w = make()\nwith torch.no_grad():\n    «w -= w.grad»\nreturn w",
        "y = x.exp()\n«torch.relu_(y)»\nreturn y",
        "rows = [x.exp()]\n«rows[0] *= 2»\nreturn rows",
        "rows = self.levels(x)\n«rows[i] += 1»\nreturn rows",
        "y = self.state()\n«y *= 2»\nreturn y",
        "y = self.cache.get(x)\n«y *= 2»\nreturn y",
        "y = x.exp()\nself.log.record(value=y)\n«y *= 2»\nreturn y",
        "y = x.exp()\nout = Output(y)\n«y *= 2»\nreturn out",
        "y = x.exp()\nyield y\n«y *= 2»\nyield y",
        "y = x.exp()\nx.append(y)\n«y *= 2»\nreturn y",
        "return x + «F.relu(x, inplace=True)»",
        "x = «F.relu(x, inplace=True)» + x\nreturn x",
        "y = x.exp()\nz = «F.relu(y.view(-1), inplace=True)»\nreturn y, z",
        "return nn.Sequential(«nn.ReLU(inplace=True)», nn.Linear(4, 4))",
        "y = x.exp()\n«F.relu(y, inplace=True)»\nreturn y",
        "y = x.exp()\nz = «F.relu(y, inplace=True)»\nreturn y + z",
        "y = x.exp()\nif a: «y[0] *= 2»",
        "«self.total += x»",
        "y = x.exp()\nz = y.T\n«y[0] = y[1] * y[2]»\nreturn z",
        "act = nn.ReLU(inplace=True)\ny = x + 1\n«y[0] = act(y[1])»\nreturn y",
    ],
)
def test_no_rewrite_that_would_change_a_value(offered, body):
    (only,) = offered(function(body))
    assert "# autograd: ignore" in only


LAYER = """\
class Block:
    def __init__(self):
        self.other = nn.ReLU(inplace=True)
        self.act = nn.ReLU(inplace=True)
        self.trunk = nn.Sequential(nn.Tanh(), nn.Dropout(inplace=True))

    def forward(self, x):
        return {}
"""


def test_a_layer_is_fixed_where_it_was_made(offered):
    rewritten, _ = offered(LAYER.format("«self.act(x)»"))
    assert rewritten.count("inplace=False") == rewritten.count("act = nn.ReLU(inplace=False)") == 1
    rewritten, _ = offered(LAYER.format("«self.trunk(x)»"), module="trunk.1: Dropout")
    assert "Dropout(inplace=False)" in rewritten


def test_a_layer_stays_where_another_call_needs_its_write(offered):
    source = LAYER.format("«self.act(x)»") + "    def more(self, y):\n        self.act(y)\n"
    assert len(offered(source)) == 1


BLOCK = """\
class Block:
    def __init__(self):
        self.body = nn.Sequential(nn.Flatten(), nn.ReLU(inplace=True), nn.Linear(4, 4))

    def forward(self, x):
        return {}
"""


@pytest.mark.parametrize(
    ("result", "fixes"),
    [("«self.body(x)»", 2), ("«self.body(x)» + x", 1), ("x + «self.body(x)»", 1)],
)
def test_a_layer_that_opens_a_sequential_writes_to_its_input(offered, result, fixes):
    assert len(offered(BLOCK.format(result), module="body.1: ReLU")) == fixes


@pytest.mark.parametrize("write", ["«x += 1»", "x = «F.relu(x, inplace=True)»"])
def test_a_fix_that_the_caller_may_notice_says_so(actions, write):
    rewrite, _ = actions(function(f"{write}\nreturn x"))
    assert rewrite.title.endswith("which leaves the caller's tensor unchanged")
    assert not rewrite.is_preferred


def test_a_new_line_ends_as_the_files_lines_do(offered):
    rewritten, _ = offered("y = x.exp()\r\n«y[0] *= 2»\r\n")
    assert rewritten == "y = x.exp()\r\ny = y.clone()\r\ny[0] *= 2\r\n"


@pytest.mark.parametrize(
    ("marked", "fixed"),
    [
        ("«x.log()»  ", "x.log()  # autograd: ignore[nan-forward]"),
        ("«x.log()»  # why\n", "x.log()  # why  # autograd: ignore[nan-forward]\n"),
        (
            "«x.log()»  # autograd: ignore[nan-gradient]\n",
            "x.log()  # autograd: ignore[nan-gradient, nan-forward]\n",
        ),
        ("«x / \\\n y»\n", "x / \\\n y  # autograd: ignore[nan-forward]\n"),
        ("«f('''\n''')»\n", "f('''\n''')  # autograd: ignore[nan-forward]\n"),
    ],
)
def test_the_ignore_comment(offered, marked, fixed):
    assert offered(marked, Kind.NAN_FORWARD) == [fixed]
    assert Kind.NAN_FORWARD in ignored_kinds(fixed.splitlines())[0]


def test_no_comment_where_the_line_can_take_none(offered):
    assert offered("«x.log()» + \\\n 1\n", Kind.NAN_FORWARD) == []
