# A W&B sweep over the image model:
#   wandb sweep --project lightning-ncf examples/sweep.yaml
#   DATA=/path/to/morphomnist wandb agent ENTITY/lightning-ncf/SWEEP_ID
method: bayes
run_cap: 30
metric:
  # On validation rows. For a table, maximise validation/log_likelihood.
  name: validation/effectiveness_error
  goal: minimize
# Any dotted override can be a parameter. Leave judge.* and evaluation.* alone: they are the ruler.
parameters:
  image.kl_weight: {distribution: log_uniform_values, min: 0.5, max: 8.0}
  stages.image.learning_rate: {distribution: log_uniform_values, min: 0.0003, max: 0.01}
  stages.image.batch_size: {values: [32, 64, 128]}
# A shell names each trial's folder, because the agent fills in its own macros before it sets the
# trial's id.
command:
  - sh
  - -c
  - exec ncf train "$@" --out "runs/sweep-$WANDB_SWEEP_ID/$WANDB_RUN_ID" "data.root=$DATA"
  - sh
  - morphomnist-hscm
  - wandb.mode=online
  - trainer.progress=false
  - ${args_no_hyphens}
