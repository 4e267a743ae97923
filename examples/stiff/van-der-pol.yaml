# Van der Pol's oscillator, with slow phases and sudden changes between them.
model:
  states: {x: 2, v: 0}
  parameters: {mu: 1000}
  equations: {x: v, v: mu*(1 - x^2)*v - x}
time: {end: 2000}
analysis: {kind: jacobian}
