"""Train a network through the Lorenz ensemble, written in Python, with PyTorch."""

import torch

import sensemble


def lorenz(t, u, p):
    (x, y, z), (sigma, rho, beta) = u, p
    return [sigma * (y - x), x * (rho - z) - y, x * y - beta * z]


model = sensemble.Model.from_function(
    lorenz, states={"x": 1, "y": 0, "z": 0}, parameters={"sigma": 10, "rho": 28, "beta": 8 / 3}
)
solve = sensemble.torch.function({"model": model, "time": {"end": 3}, "outputs": ["z"]}, ["rho"])

torch.manual_seed(0)
heights = torch.linspace(2, 9, 256)[:, None]
network = torch.nn.Sequential(torch.nn.Linear(1, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
optimiser = torch.optim.Adam(network.parameters(), lr=0.03)
for turn in range(301):
    rho = 6 + network((heights - 5.5) / 3.5)  # The rho that should end at each height z.
    value = torch.mean((solve(rho)[:, 0] - heights) ** 2)
    optimiser.zero_grad()
    value.backward()
    optimiser.step()
    if turn % 100 == 0:
        print(f"step {turn}: loss {value.item():.4f}")
