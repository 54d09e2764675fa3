"""Log a run's settings, metrics and checkpoints to MLflow: in ./mlflow.db, or wherever MLFLOW_TRACKING_URI says."""

import os

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")  # otherwise MLflow reports its use to its makers

import mlflow

import vmpo


def log(metrics):
    # For Weights & Biases: wandb.log(metrics, step=metrics["env_steps"]), after wandb.init(config=settings).
    mlflow.log_metrics(metrics, step=metrics["env_steps"], synchronous=False)  # the run waits for this function


if __name__ == "__main__":
    settings = {"env.id": "CartPole-v1", "run.total_steps": 100_000}
    with mlflow.start_run():
        mlflow.log_params(settings)
        run = vmpo.train(vmpo.load_config(None, settings), on_round=log)
        mlflow.log_artifacts(run / "checkpoints", "checkpoints")
