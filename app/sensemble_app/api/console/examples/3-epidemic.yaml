name: Which unknown drives an epidemic?
model:
  states: {susceptible: 1 - seeds, infectious: seeds}
  parameters: {R0: 2.2, days: 5, seeds: 0.001}
  reactions:
    - {equation: susceptible -> infectious, rate: R0/days*susceptible*infectious}
    - {equation: infectious ->, rate: infectious/days}
ensemble:
  sample:
    size: 4096
    distributions:
      R0: {uniform: [1.8, 2.8]}
      days: {uniform: [3, 7]}
      seeds: {loguniform: [0.0003, 0.003]}
time: {end: 80, save: {every: 4}}
outputs: [infectious]
analysis: {kind: sobol}
