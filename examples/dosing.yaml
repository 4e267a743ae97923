# Two compartments, and a tablet twice a day for a week that starts to dissolve after a lag.
model:
  states: {gut: 0, central: 0, peripheral: 0}
  parameters: {ka: 1.2, CL: 4, V: 30, Q: 6, Vp: 50, lag: 0.5}
  definitions: {concentration: central/V}
  reactions:
    - {equation: gut -> central, rate: ka*gut}
    - {equation: central ->, rate: CL*concentration}
    - {equation: central <-> peripheral, rate: Q*(concentration - peripheral/Vp)}
  doses:
    - {state: gut, amount: 100, at: lag, every: 12, count: 14}
ensemble: {grid: {lag: {linspace: [0.1, 1.5, 1000]}}}
time: {save: [2, 12, 26, 72, 98, 158, 168]}
outputs: [concentration]
analysis: {kind: jacobian}
