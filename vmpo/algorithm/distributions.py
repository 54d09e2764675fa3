"""The kinds of policy. Each has one KL for each of its trust regions."""

import math
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

_HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


class Distribution(Protocol):
    """A policy at many states. It is a named tuple of tensors, which all begin with the states' axes."""

    def most_likely(self) -> Tensor:
        """The mode at each state, [..., A]."""

    def sample(self, generator: torch.Generator) -> Tensor:
        """One action at each state, [..., A], with noise from `generator`."""

    def log_prob(self, action: Tensor) -> Tensor:
        """The log-probability [...] of `action` [..., A]."""

    def entropy(self) -> Tensor:
        """At each state, [...], in nats."""

    def kl_from(self, old: Any) -> Tensor:
        """KL(old || self) for each of R trust regions, [R, ...]. `old` is of the same kind, at the same states."""


class Gaussian(NamedTuple):
    """Independent normals. `mean` and `std` are [..., A]."""

    mean: Tensor
    std: Tensor

    def most_likely(self) -> Tensor:
        return self.mean

    def sample(self, generator: torch.Generator) -> Tensor:
        noise = torch.randn(self.mean.shape, generator=generator, dtype=torch.float32)
        return torch.addcmul(self.mean, self.std, noise)

    def log_prob(self, action: Tensor) -> Tensor:
        return -(0.5 * ((action - self.mean) / self.std).square() + self.std.log() + _HALF_LOG_2PI).sum(-1)

    def entropy(self) -> Tensor:
        return (self.std.log() + 0.5 + _HALF_LOG_2PI).sum(-1)

    def kl_from(self, old: "Gaussian") -> Tensor:
        """KL(old || self) with only the mean moved, and with only the std moved: [2, ...]."""
        kl_mean = 0.5 * ((self.mean - old.mean) / old.std).square().sum(-1)
        # ratio^2 - 1 - 2 log(ratio), written to keep its digits near 1: the limit on it is about 1e-5.
        log_ratio = 2 * (old.std / self.std).log()
        kl_std = 0.5 * (log_ratio.expm1() - log_ratio).sum(-1)
        return torch.stack([kl_mean, kl_std])


class Categorical(NamedTuple):
    """Independent choices. `log_probs` is [..., A, N], and hugely negative where a choice has under N options."""

    log_probs: Tensor

    def most_likely(self) -> Tensor:
        return self.log_probs.argmax(-1)

    def sample(self, generator: torch.Generator) -> Tensor:
        choices = self.log_probs.exp().flatten(0, -2).multinomial(1, generator=generator)
        return choices.view(self.log_probs.shape[:-1])

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_probs.gather(-1, action.unsqueeze(-1)).sum((-2, -1))

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum((-2, -1))

    def kl_from(self, old: "Categorical") -> Tensor:
        """KL(old || self): [1, ...]."""
        return (old.log_probs.exp() * (old.log_probs - self.log_probs)).sum((-2, -1)).unsqueeze(0)


class Ragged(NamedTuple):
    """Choices too uneven to pad, A of them. `log_probs` [..., S] has them end to end, from `starts` [..., A]."""

    log_probs: Tensor
    starts: Tensor

    def most_likely(self) -> Tensor:
        return self._argmax(self.log_probs)

    def sample(self, generator: torch.Generator) -> Tensor:
        """By the Gumbel-max trick, in float64 so that no noise is infinite."""
        noise = torch.empty_like(self.log_probs, dtype=torch.float64).exponential_(generator=generator)
        return self._argmax(self.log_probs - noise.log())

    def log_prob(self, action: Tensor) -> Tensor:
        return self.log_probs.gather(-1, self.starts + action).sum(-1)

    def entropy(self) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def kl_from(self, old: Any) -> Tensor:
        """KL(old || self): [1, ...]."""
        return (old.log_probs.exp() * (old.log_probs - self.log_probs)).sum(-1).unsqueeze(0)

    def _argmax(self, scores: Tensor) -> Tensor:
        """Within each choice: [..., S] to [..., A]."""
        ones, size = torch.ones_like(scores, dtype=torch.long), scores.shape[-1]
        choice = torch.zeros_like(ones).scatter(-1, self.starts, torch.ones_like(self.starts)).cumsum(-1) - 1
        best = scores.gather(-1, self.starts).scatter_reduce(-1, choice, scores, "amax")
        places = torch.where(scores == best.gather(-1, choice), ones.cumsum(-1) - 1, size)
        return torch.full_like(self.starts, size).scatter_reduce(-1, choice, places, "amin") - self.starts


class Mixed(NamedTuple):
    """A Gaussian and a categorical, independent. An action holds the first one's numbers, then the choices."""

    mean: Tensor
    std: Tensor
    log_probs: Tensor
    starts: Tensor  # of ragged choices. Otherwise [..., 0]

    def parts(self) -> tuple[Gaussian, Any]:
        choices = Ragged(self.log_probs, self.starts) if self.starts.shape[-1] else Categorical(self.log_probs)
        return Gaussian(self.mean, self.std), choices

    def most_likely(self) -> Tensor:
        return torch.cat([part.most_likely().to(self.mean.dtype) for part in self.parts()], -1)

    def sample(self, generator: torch.Generator) -> Tensor:
        return torch.cat([part.sample(generator).to(self.mean.dtype) for part in self.parts()], -1)

    def log_prob(self, action: Tensor) -> Tensor:
        (gaussian, categorical), reals = self.parts(), self.mean.shape[-1]
        return gaussian.log_prob(action[..., :reals]) + categorical.log_prob(action[..., reals:].long())

    def entropy(self) -> Tensor:
        gaussian, categorical = self.parts()
        return gaussian.entropy() + categorical.entropy()

    def kl_from(self, old: "Mixed") -> Tensor:
        """The Gaussian's two, then the categorical's: [3, ...]."""
        (gaussian, categorical), before = self.parts(), old.parts()
        return torch.cat([gaussian.kl_from(before[0]), categorical.kl_from(before[1])])
