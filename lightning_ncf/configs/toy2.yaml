# Toy 2 of Hao et al. (2024), with the queries of their Table 1.
data:
  source: toy2
graph:
  - n1 -> n2
evaluation:
  change: [n1]
  eps: 1.0e-4
  methods: [do, natural, backtracking]
