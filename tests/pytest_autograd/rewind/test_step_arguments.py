"""What an optimizer's `step` is given does not hide a bad step."""

import pytest

from tests.pytest_autograd.rewind.training import finding_of, loss_of, make_loader, names_the_cause


@pytest.mark.parametrize("argument", ["the model", "a function that is never called"])
def test_an_argument_that_is_no_closure(torch, argument):
    class Plain(torch.optim.Optimizer):
        @torch.no_grad()
        def step(self, given):
            for weight in self.param_groups[0]["params"]:
                if weight.grad is not None:
                    weight -= 0.001 * weight.grad

    model = torch.nn.Linear(4, 1)
    optimizer = Plain(model.parameters(), {})

    def run():
        for x, y in make_loader(torch):
            optimizer.zero_grad()
            loss_of(model, x, y).backward()
            optimizer.step(model if argument == "the model" else print)

    finding = finding_of(run)
    assert finding.step == 13 and names_the_cause(finding)
