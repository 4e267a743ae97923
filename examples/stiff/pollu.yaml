# POLLU (Verwer, 1994): the chemistry of polluted air, with 20 species and 25 reactions.
model:
  states: {
    NO2: 0, NO: 0.2, O3P: 0, O3: 0.04, HO2: 0, OH: 0, HCHO: 0.1, CO: 0.3, ALD: 0.01, MEO2: 0,
    C2O3: 0, CO2: 0, PAN: 0, CH3O: 0, HNO3: 0, O1D: 0, SO2: 0.007, SO4: 0, NO3: 0, N2O5: 0}
  parameters: {
    k1: 0.35, k2: 26.6, k3: 1.23e4, k4: 8.6e-4, k5: 8.2e-4, k6: 1.5e4, k7: 1.3e-4, k8: 2.4e4,
    k9: 1.65e4, k10: 9e3, k11: 0.022, k12: 1.2e4, k13: 1.88, k14: 1.63e4, k15: 4.8e6,
    k16: 3.5e-4, k17: 0.0175, k18: 1e8, k19: 4.44e11, k20: 1240, k21: 2.1, k22: 5.78,
    k23: 0.0474, k24: 1780, k25: 3.12}
  reactions:
    - {equation: NO2 -> NO + O3P, rate: k1*NO2}
    - {equation: NO + O3 -> NO2, rate: k2*NO*O3}
    - {equation: HO2 + NO -> NO2 + OH, rate: k3*HO2*NO}
    - {equation: HCHO -> 2 HO2 + CO, rate: k4*HCHO}
    - {equation: HCHO -> CO, rate: k5*HCHO}
    - {equation: HCHO + OH -> HO2 + CO, rate: k6*HCHO*OH}
    - {equation: ALD -> HO2 + CO + MEO2, rate: k7*ALD}
    - {equation: ALD + OH -> C2O3, rate: k8*ALD*OH}
    - {equation: C2O3 + NO -> NO2 + MEO2 + CO2, rate: k9*C2O3*NO}
    - {equation: C2O3 + NO2 -> PAN, rate: k10*C2O3*NO2}
    - {equation: PAN -> NO2 + C2O3, rate: k11*PAN}
    - {equation: MEO2 + NO -> NO2 + CH3O, rate: k12*MEO2*NO}
    - {equation: CH3O -> HO2 + HCHO, rate: k13*CH3O}
    - {equation: NO2 + OH -> HNO3, rate: k14*NO2*OH}
    - {equation: O3P -> O3, rate: k15*O3P}
    - {equation: O3 -> O1D, rate: k16*O3}
    - {equation: O3 -> O3P, rate: k17*O3}
    - {equation: O1D -> 2 OH, rate: k18*O1D}
    - {equation: O1D -> O3P, rate: k19*O1D}
    - {equation: SO2 + OH -> HO2 + SO4, rate: k20*SO2*OH}
    - {equation: NO3 -> NO, rate: k21*NO3}
    - {equation: NO3 -> NO2 + O3P, rate: k22*NO3}
    - {equation: NO2 + O3 -> NO3, rate: k23*NO2*O3}
    - {equation: NO3 + NO2 -> N2O5, rate: k24*NO3*NO2}
    - {equation: N2O5 -> NO2 + NO3, rate: k25*N2O5}
time: {end: 60}
analysis: {kind: jacobian, wrt: [k1, k2, k6, k19]}
solver: {atol: 1e-12}
