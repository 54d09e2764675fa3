"""Swing a pendulum up, with a further term in the loss that prefers small actions."""

import vmpo
from vmpo.algorithm import masked


class Gentle(vmpo.Objective):
    def __call__(self, steps, policy, features, target):
        loss = super().__call__(steps, policy, features, target)
        loss.terms["effort"] = 0.01 * masked.mean(policy.mean.square().sum(-1), steps.valid)
        return loss


if __name__ == "__main__":
    settings = {"env.id": "Pendulum-v1", "loss.objective": "__main__:Gentle", "run.total_steps": 400_000}
    run = vmpo.train(vmpo.load_config(None, settings))
    print("effort:", vmpo.read_metrics(run)[-1]["loss/effort"])
    print("return:", vmpo.evaluate(run, episodes=100)["return_mean"])
