"""Swing a pendulum up, with an encoder that this script defines."""

import torch

import vmpo


class Fourier(torch.nn.Module):
    def __init__(self, observation_space, features=32):
        super().__init__()
        self.frequencies = torch.nn.Linear(observation_space.shape[0], features)

    def forward(self, observations):
        return self.frequencies(observations).sin()


if __name__ == "__main__":
    settings = {
        "env.id": "Pendulum-v1",
        "policy.encoder": "__main__:Fourier",
        "policy.encoder_kwargs.features": 64,
        "run.total_steps": 400_000,
    }
    run = vmpo.train(vmpo.load_config(None, settings))
    print("return:", vmpo.evaluate(run, episodes=100)["return_mean"])
