# ncf explain on FICO's HELOC. data.root is the folder with heloc_dataset_v1.csv.
data:
  source: heloc
  label: RiskPerformance
  accepted: Good
missing: [-7, -8, -9]
increasing: [MSinceOldestTradeOpen, NumTotalTrades, NumTrades60Ever2DerogPubRec, NumTrades90Ever2DerogPubRec]
experiments:
  increasing: [AverageMInFile]
  dependence:
    - {cause: NumTotalTrades, effect: NumSatisfactoryTrades, slope: 0.8, scale: 3}
