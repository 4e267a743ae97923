# HIRES (Schäfer, 1975): how light steers the growth of a plant.
model:
  states: {y1: 1, y2: 0, y3: 0, y4: 0, y5: 0, y6: 0, y7: 0, y8: 0.0057}
  parameters: {k1: 1.71, binding: 280, source: 0.0007}
  equations:
    y1: -k1*y1 + 0.43*y2 + 8.32*y3 + source
    y2: k1*y1 - 8.75*y2
    y3: -10.03*y3 + 0.43*y4 + 0.035*y5
    y4: 8.32*y2 + k1*y3 - 1.12*y4
    y5: -1.745*y5 + 0.43*y6 + 0.43*y7
    y6: -binding*y6*y8 + 0.69*y4 + k1*y5 - 0.43*y6 + 0.69*y7
    y7: binding*y6*y8 - 1.81*y7
    y8: -binding*y6*y8 + 1.81*y7
time: {end: 321.8122}
analysis: {kind: jacobian}
