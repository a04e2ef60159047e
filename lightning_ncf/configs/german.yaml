# ncf explain on UCI Statlog German Credit. data.root is the folder with german.data.
data:
  source: german
  label: risk
  accepted: 1
fixed: [personal_status, foreign_worker, dependants]
increasing: [age]
audit:
  by: [age, personal_status]
  cost_threshold: 0.5
experiments:
  disliked:
    purpose: {used car: 0.3, business: 0.001}
  increasing: [age]
  dependence:
    - {cause: duration, effect: amount, slope: 150, scale: 500}
