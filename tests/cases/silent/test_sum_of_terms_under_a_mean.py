"""clean: (N, 1) + (N,) under a plain mean has exactly the value and gradient of the two means, so no sample is mispaired."""

import torch


def test_two_terms():
    torch.manual_seed(0)
    model = torch.nn.Linear(3, 2)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(20):
        log_p = model(torch.randn(8, 3)).log_softmax(1)
        chosen = -log_p.gather(1, torch.randint(2, (8, 1)))
        spread = log_p.exp() * log_p
        loss = (chosen + spread.sum(1)).mean()
        assert torch.allclose(loss, chosen.mean() + spread.sum(1).mean(), atol=1e-6)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
