# Toy 3 of Hao et al. (2024), with the queries of their Table 1.
data:
  source: toy3
graph:
  - n1 -> n2
  - n2 -> n3
  - n1 -> n4
  - n3 -> n4
evaluation:
  change: [n3, n2, n1]
  eps: 1.0e-4
  methods: [do, natural, backtracking]
