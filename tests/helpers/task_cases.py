"""The MuJoCo tasks and arguments that both physics are compared with gymnasium on."""

SHARED = {"frame_skip": 3, "forward_reward_weight": 2.0, "ctrl_cost_weight": 0.3, "reset_noise_scale": 0.05}
SHARED |= {"exclude_current_positions_from_observation": False}
CASES = [
    *((task, {}) for task in ("Ant", "HalfCheetah", "Hopper", "Walker2d", "Humanoid", "HumanoidStandup")),
    ("Ant", SHARED | {"healthy_z_range": [0.45, 0.8], "healthy_reward": 3.0, "main_body": "aux_1"}),
    ("Ant", {"contact_cost_weight": 0.1, "contact_force_range": (-5, 2), "terminate_when_unhealthy": False}),
    ("Ant", {"include_cfrc_ext_in_observation": False, "main_body": 2}),
    ("HalfCheetah", SHARED),
    ("Hopper", SHARED | {"healthy_state_range": (-4, 4), "healthy_angle_range": (-1, 1)}),
    ("Walker2d", SHARED | {"terminate_when_unhealthy": False, "healthy_z_range": (1.1, 2)}),
    ("Humanoid", SHARED | {"include_cinert_in_observation": False, "contact_cost_range": (0, 0.01)}),
]
