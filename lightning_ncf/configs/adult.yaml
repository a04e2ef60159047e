# ncf explain on UCI Adult, with the eight features of Raman et al. (2023).
# data.root is the folder with adult.data and adult.test.
data:
  source: adult
  label: income
  accepted: ">50K"
variables:
  education:
    type: ordinal
    levels: [School, HS-grad, Some-college, Assoc, Bachelors, Masters, Prof-school, Doctorate]
fixed: [sex, race, marital-status]
increasing: [age, education]
forbidden:
  workclass: [Other]
  occupation: [Other]
audit:
  by: [sex, race]
  cost_threshold: 0.5
experiments:
  disliked:
    occupation: {White-Collar: 0.3, Sales: 0.001}
  increasing: [age]
  dependence:
    - {cause: age, effect: hours-per-week, slope: -0.5, scale: 3}
