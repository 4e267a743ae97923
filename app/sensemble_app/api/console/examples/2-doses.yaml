name: A tablet twice a day, in a population
model:
  states: {gut: 0, blood: 0}
  parameters: {ka: 1.2, CL: 4, V: 30}
  definitions: {concentration: blood/V}
  reactions:
    - {equation: gut -> blood, rate: ka*gut}
    - {equation: blood ->, rate: CL*concentration}
  doses:
    - {state: gut, amount: 100, at: 0, every: 12, count: 6}
ensemble:
  sample:
    size: 10000
    distributions:
      CL: {loguniform: [2, 8]}
      V: {loguniform: [20, 45]}
time: {end: 96, save: {every: 0.5}}
outputs: [concentration]
analysis: {kind: bands}
