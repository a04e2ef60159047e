# Toy 1 of Hao et al. (2024), with the queries of their Table 1.
data:
  source: toy1
graph:
  - n1 -> n2
  - n1 -> n3
  - n2 -> n3
evaluation:
  change: [n2, n1]
  eps: 1.0e-4
  methods: [do, natural, backtracking]
