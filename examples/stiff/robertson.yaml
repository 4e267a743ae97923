# Robertson's reactions (1966): three rates that lie nine decades apart.
model:
  states: {A: 1, B: 0, C: 0}
  parameters: {k1: 0.04, k2: 1e4, k3: 3e7}
  reactions:
    - {equation: A -> B, rate: k1*A}
    - {equation: B + C -> A + C, rate: k2*B*C}
    - {equation: 2 B -> B + C, rate: k3*B^2}
time: {end: 1e5}
analysis: {kind: jacobian}
solver: {atol: 1e-12}
