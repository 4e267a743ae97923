# Two members of the Lorenz system, and how each trajectory depends on the three parameters.
model:
  states: {x: 1, y: 0, z: 0}
  parameters: {sigma: 10, rho: 28, beta: 8/3}
  equations:
    x: sigma*(y - x)
    y: x*(rho - z) - y
    z: x*y - beta*z
ensemble:
  values: {rho: [28, 27]}
time: {start: 0, end: 10, save: {every: 1}}
analysis: {kind: jacobian, wrt: [sigma, rho, beta]}
solver: {rtol: 1e-10, atol: 1e-12}
