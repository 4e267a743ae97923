# The Oregonator (Field and Noyes, 1974): an oscillating reaction.
model:
  states: {x: 1, y: 2, z: 3}
  parameters: {s: 77.27, q: 8.375e-6, w: 0.161}
  equations:
    x: s*(y + x*(1 - q*x - y))
    y: (z - (1 + x)*y)/s
    z: w*(x - z)
time: {end: 360}
analysis: {kind: jacobian}
