"""Programs and helpers that the tests of the page share."""

import html
import re

from autograd_diagnosis.model.finding import Finding, Role, Span
from autograd_diagnosis.model.kinds import Kind

# One batch at step 30 is ten thousand times too large.
DIVERGING = """
    import torch

    def test_training():
        torch.manual_seed(0)
        layers = [torch.nn.Linear(8, 16), torch.nn.Linear(16, 1)]
        model = torch.nn.Sequential(*layers)
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        for step in range(1, 100):
            x = torch.randn(16, 8)
            y = x.sum(1, keepdim=True)
            if step == 30:
                x = x * 1e4
            loss = (model(x) - y).pow(2).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

    if __name__ == "__main__":
        test_training()
"""
HEALTHY = DIVERGING.replace("1e4", "1").replace("100", "21")


def words_of(page):
    """Return the text of a page, without its tags."""
    body = re.sub(r"(?s)<(style|script)>.*?</\1>", "", page)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def made_up_finding(line=1, text="y += 1", **fields):
    cause = Span(Role.CAUSE, "/project/a.py", line, 1, line, len(text) + 1, text, source=(text,))
    return Finding(Kind.INPLACE_CONFLICT, text, text, (cause,), (text,), **fields)
