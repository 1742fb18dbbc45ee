"""Programs that compute the same get the same verdict, however they are written."""

import importlib

import pytest

import pytest_autograd


@pytest.fixture(params=["torch", "autograd_core"])
def torch(request):
    return importlib.import_module(request.param)


def kinds_found(torch, loss_of, prepare=lambda model: None):
    """Train a model with one output on `loss_of(model, x, y)`, where `y` is flat."""
    with pytest_autograd.watch(keep_going=True) as block:
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        x, y = torch.randn(8, 4), torch.randn(8)
        kept = prepare(model)
        for _ in range(6):
            optimizer.zero_grad()
            loss_of(model, x, y).backward()
            optimizer.step()
        del kept
    return [str(finding.kind) for finding in block.findings]


ACCIDENTAL_COLUMNS = {
    "output": lambda model, x: model(x),
    "view that changes nothing": lambda model, x: model(x).view(-1, 1),
    "reshape that changes nothing": lambda model, x: model(x).reshape((8, 1)),
    "keepdim on the input": lambda model, x: model(x - x.mean(0, keepdim=True)),
    "column in the input": lambda model, x: model(x * x[:, 0].unsqueeze(1)),
    "added to match the output": lambda model, x: x[:, 0].unsqueeze(1) + model(x),
}
ADDED_DIMENSIONS = {
    "unsqueeze": lambda flat: flat.unsqueeze(1),
    "unsqueeze in place": lambda flat: flat.clone().unsqueeze_(-1),
    "None": lambda flat: flat[:, None],
    "ellipsis": lambda flat: flat[..., None],
    "view": lambda flat: flat.view(-1, 1),
    "tuple": lambda flat: flat.reshape((-1, 1)),
    "transposed row": lambda flat: flat[None].T,
    "keepdim": lambda flat: flat.expand(2, 8).T.mean(1, keepdim=True),
    "positional keepdim": lambda flat: flat.expand(2, 8).T.sum(1, True),
    "values of max": lambda flat: flat.expand(2, 8).T.max(1, keepdim=True).values,
    "scaled afterwards": lambda flat: (2 * flat.unsqueeze(1)).tanh(),
}
FAILED_FREEZES = {
    "data": "for p in layer.parameters(): p.data.requires_grad = False",
    "detach": "for p in layer.parameters(): p.detach().requires_grad = False",
    "method": "for p in layer.parameters(): p.detach().requires_grad_(False)",
    "variable": "alias = layer.weight.data; alias.requires_grad = False",
    "setattr": "setattr(layer.weight.data, 'requires_grad', False)",
    "state dict": "for p in layer.state_dict().values(): p.requires_grad = False",
    "kept state dict": "kept = layer.state_dict()\nfor k in kept: kept[k].requires_grad = False",
    "state dict loaded back": "kept = layer.state_dict()\n"
    "for p in kept.values(): p.requires_grad = False\nlayer.load_state_dict(kept)",
}


def squared_error(model, x, y):
    return (model(x).squeeze(1) - y).square().mean()


@pytest.mark.parametrize("column", ACCIDENTAL_COLUMNS.values(), ids=ACCIDENTAL_COLUMNS)
def test_an_accidental_column_gets_a_warning(torch, column):
    found = kinds_found(torch, lambda model, x, y: (column(model, x) - y).square().mean())
    assert found == ["loss-broadcast"]


@pytest.mark.parametrize("has_graph", [True, False])
@pytest.mark.parametrize("column", ADDED_DIMENSIONS.values(), ids=ADDED_DIMENSIONS)
def test_an_all_pairs_loss_gets_none(torch, column, has_graph):
    def loss_of(model, x, y):
        scores = model(x).squeeze(1)
        if has_graph:
            return (column(scores) - y).square().mean()
        return -(-(column(y) - scores).square()).exp().mean()  # A kernel.

    assert kinds_found(torch, loss_of) == []


@pytest.mark.parametrize("column", ADDED_DIMENSIONS.values(), ids=ADDED_DIMENSIONS)
def test_a_plain_distance_to_a_column_of_targets_gets_a_warning(torch, column):
    """Over all pairs, it teaches every prediction the targets' average."""
    found = kinds_found(torch, lambda model, x, y: (column(y) - model(x)[:, 0]).square().mean())
    assert found == ["loss-broadcast"]


def test_a_distance_with_a_second_term_or_a_weight_gets_none(torch):
    def energy(model, x, y):
        draws = model(x)
        return (y[:, None] - draws[:, 0]).abs().mean() - (draws - draws.T).abs().mean() / 2

    def expectiles(model, x, y):
        return ((y[:, None] - model(x)[:, 0]).square() * torch.linspace(0, 1, 8)).mean()

    assert kinds_found(torch, energy) == kinds_found(torch, expectiles) == []


@pytest.mark.filterwarnings("ignore:Using a target size")
def test_equal_targets_make_a_mean_what_it_would_have_been(torch):
    ones, mse = torch.ones(8), torch.nn.functional.mse_loss
    assert kinds_found(torch, lambda model, x, y: mse(model(x), ones)) == []
    assert kinds_found(torch, lambda model, x, y: (model(x).square() * ones).mean()) == []
    for loss_of in (
        lambda model, x, y: mse(model(x), ones, reduction="sum"),
        lambda model, x, y: (model(x) * ones - y).square().mean(),
        lambda model, x, y: (model(x).square() + y).sum(),
    ):
        assert kinds_found(torch, loss_of) == ["loss-broadcast"]


@pytest.mark.filterwarnings("ignore:Using a target size")
@pytest.mark.parametrize("column", ADDED_DIMENSIONS.values(), ids=ADDED_DIMENSIONS)
def test_a_loss_function_never_wants_all_pairs(torch, column):
    def loss_of(model, x, y):
        target = y + 0.9 * column(x[:, 0])
        return torch.nn.functional.mse_loss(model(x), target)

    assert kinds_found(torch, loss_of) == ["loss-broadcast"]


def test_a_column_of_data_from_before_the_step_gets_a_warning(torch):
    targets = []

    def loss_of(model, x, y):
        if not targets:
            targets.append(y.unsqueeze(1))
        return squared_error(model, x, targets[0])

    assert kinds_found(torch, loss_of) == ["loss-broadcast"]


def test_a_column_that_a_module_returns_gets_a_warning(torch):
    class Total(torch.nn.Module):
        def forward(self, x):
            return x.sum(1, keepdim=True)

    total = Total()
    found = kinds_found(torch, lambda model, x, y: (total(x * model(x)) - y).square().mean())
    assert found == ["loss-broadcast"]


def test_all_pairs_inside_a_module_get_none(torch):
    class Pairs(torch.nn.Module):
        def forward(self, scores, y):
            return (scores[:, None] - y).square().mean()

    pairs = Pairs()
    assert kinds_found(torch, lambda model, x, y: pairs(model(x).squeeze(1), y)) == []


def test_the_mean_of_a_sum_does_not_depend_on_the_pairing(torch):
    assert kinds_found(torch, lambda model, x, y: ((model(x).square() + y) / 2).mean()) == []
    found = kinds_found(torch, lambda model, x, y: (1 / (model(x).square() + y.exp())).mean())
    assert found == ["loss-broadcast"]


@pytest.mark.parametrize("source", FAILED_FREEZES.values(), ids=FAILED_FREEZES)
def test_a_frozen_alias_gets_a_warning(torch, source):
    def prepare(model):
        variables = {"layer": model[0]}
        exec(compile(source, __file__, "exec"), variables)
        return variables

    assert kinds_found(torch, squared_error, prepare) == ["failed-freeze"]


@pytest.mark.parametrize("alias_of", [lambda p: p.data, lambda p: p.detach()])
def test_a_frozen_alias_that_is_used_gets_none(torch, alias_of):
    def loss_of(model, x, y):
        constant = alias_of(model[0].weight)
        constant.requires_grad = False
        return squared_error(model, x @ constant, y)

    assert kinds_found(torch, loss_of) == []


def is_finite(loss):
    return bool(loss.isfinite())


def skips_inline(loss):
    if loss.isfinite():
        loss.backward()


def skips_by_a_variable(loss):
    value: float = loss.item()
    if value == value:
        loss.backward()


def skips_by_a_helper(loss):
    if is_finite(loss):
        loss.backward()


@pytest.mark.parametrize("backward", [skips_inline, skips_by_a_variable, skips_by_a_helper])
def test_a_skipped_nan_loss_gets_a_warning(torch, backward):
    with pytest_autograd.watch(keep_going=True) as block:
        weight = torch.ones(1, requires_grad=True)
        for sign in (1, -1, 1):
            backward((sign * weight).log().sum())
    assert [(each.kind, each.severity) for each in block.findings] == [("nan-forward", "warning")]


def test_a_lazy_weight_that_becomes_a_column_is_no_fault(capsys):
    torch = importlib.import_module("torch")
    with pytest_autograd.watch():
        torch.nn.LazyLinear(3)(torch.ones(2, 1)).sum().backward()
    assert "fault of its own" not in capsys.readouterr().err


JUDGEMENTS = {
    "none": lambda loss, limit: False,
    "a tensor": lambda loss, limit: loss.detach() > limit,
    "a number": lambda loss, limit: loss.item() > limit,
}


def kinds_when_clearing_each_pass(torch, scales, is_bad, steps_after):
    with pytest_autograd.watch() as block:
        torch.manual_seed(0)
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
        for number, scale in enumerate(scales * 6, 1):
            optimizer.zero_grad()
            loss = (model(torch.randn(64, 4)) - scale).square().mean()
            loss.backward()
            if not is_bad(loss, 100) and number % steps_after == 0:
                optimizer.step()
    return [str(finding.kind) for finding in block.findings]


@pytest.mark.parametrize("judgement", JUDGEMENTS)
def test_a_broken_accumulation_gets_a_warning(torch, judgement):
    found = kinds_when_clearing_each_pass(torch, [1, 1, 1], JUDGEMENTS[judgement], steps_after=3)
    assert found == ["lost-gradient"]


@pytest.mark.parametrize("judgement", ["a tensor", "a number"])
def test_skipping_every_other_batch_for_its_loss_gets_none(torch, judgement):
    assert kinds_when_clearing_each_pass(torch, [50, 1], JUDGEMENTS[judgement], steps_after=1) == []
