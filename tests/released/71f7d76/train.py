import importlib
import sys

torch = importlib.import_module(sys.argv[1])
torch.manual_seed(0)
inputs, targets = torch.randn(24, 2), torch.rand(24, 1) + 0.5
targets[17] = 0
loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(inputs, targets), 4)
model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 1))
optimizer = torch.optim.Adam(model.parameters(), 0.01)
for x, y in loader:
    optimizer.zero_grad()
    (model(x) - y.log()).square().mean().backward()
    optimizer.step()
