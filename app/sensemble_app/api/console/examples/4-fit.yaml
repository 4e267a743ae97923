name: Growth, fitted from 20 starts
description: The data are made up.
model:
  states: {cells: 2}
  parameters: {rate: 0.5, capacity: 80}
  equations: {cells: rate*cells*(1 - cells/capacity)}
ensemble:
  grid: {rate: {geomspace: [0.05, 5, 20]}}
time: {save: [1, 3, 5, 7, 10, 14]}
analysis:
  kind: fit
  wrt: [rate, capacity]
  loss: {sum: (cells - seen)^2}
  data: {seen: [4.4, 17, 55, 83, 99, 101]}
