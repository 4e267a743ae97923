name: Robertson's stiff reactions
model:
  states: {A: 1, B: 0, C: 0}
  parameters: {k1: 0.04, k2: 3e7, k3: 1e4}
  reactions:
    - {equation: A -> B, rate: k1*A}
    - {equation: B -> C, rate: k2*B^2}
    - {equation: B -> A, rate: k3*B*C}
ensemble:
  values: {k1: [0.02, 0.04, 0.08]}
time: {end: 400, save: {count: 101}}
