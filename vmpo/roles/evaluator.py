"""The evaluator: scores weights on envs of its own."""

from vmpo.config import Config
from vmpo.data.records import Score, Weights
from vmpo.data.seeds import Stream, stream
from vmpo.data.spaces import Spaces
from vmpo.networks.agent import make_agent
from vmpo.policy.scoring import score


class Evaluator:
    def __init__(self, config: Config, spaces: Spaces) -> None:
        self.config, self.spaces = config, spaces
        self.agent = make_agent(spaces, config)

    def evaluate(self, weights: Weights) -> Score:
        self.agent.load_arrays(weights.arrays)
        seed = stream(self.config.run.seed, Stream.EVALUATION, weights.version)
        return score(self.agent, self.spaces, self.config, self.config.eval.episodes, seed, self.config.eval.stochastic)
