name: Lorenz, with derivatives
model:
  states: {x: 1, y: 0, z: 0}
  parameters: {sigma: 10, rho: 28, beta: 8/3}
  equations:
    x: sigma*(y - x)
    y: x*(rho - z) - y
    z: x*y - beta*z
ensemble:
  grid: {rho: {linspace: [5, 21, 1000]}}
time: {end: 3, save: {count: 61}}
analysis: {kind: jacobian}
