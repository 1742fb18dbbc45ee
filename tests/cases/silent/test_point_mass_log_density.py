"""clean: a point mass has the log-density log(x == centre), which is 0 by design; the other terms train every weight."""

import torch


def point_mass_log_density(x, centre):
    return (x == centre).to(x.dtype).log()


def test_map_estimate():
    torch.manual_seed(0)
    data = torch.randn(16) + 3
    centre = torch.nn.Parameter(torch.zeros(()))
    optimizer = torch.optim.Adam([centre], lr=0.1)
    for _ in range(20):
        draw = centre.expand(1)
        log_joint = -(data - draw).square().sum() / 2 - draw.square().sum() / 2
        loss = point_mass_log_density(draw, centre).sum() - log_joint
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert centre > 1
