"""Drive gymnasium's taxi, with the moves that its info forbids masked out."""

import gymnasium

import vmpo

if __name__ == "__main__":
    settings = {"env.id": "Taxi-v4", "env.action_mask": "action_mask", "run.total_steps": 500_000}
    run = vmpo.train(vmpo.load_config(None, settings))
    print("return:", vmpo.evaluate(run, episodes=1000)["return_mean"])

    # Outside vmpo, the mask is yours to pass on.
    policy, env = vmpo.load_policy(run), gymnasium.make("Taxi-v4", render_mode="ansi")
    (observation, info), ended = env.reset(seed=0), False
    while not ended:
        action, _ = policy.act(observation, action_mask=info["action_mask"])
        observation, _, terminated, truncated, info = env.step(action)
        ended = terminated or truncated
        print(env.render())
