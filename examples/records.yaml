# One compartment with oral doses, from made-up NONMEM-style records. The weight WT is a covariate.
model:
  states: {gut: 0, central: 0}
  parameters: {ka: 1.5, CL: 2.8, V: 32, WT: 70}
  definitions: {concentration: central/(V*WT/70)}
  reactions:
    - {equation: gut -> central, rate: ka*gut}
    - {equation: central ->, rate: CL*concentration}
records: {file: subjects.csv}
outputs: [concentration]
analysis: {kind: gradient, loss: {sum: (concentration - DV)^2}}
