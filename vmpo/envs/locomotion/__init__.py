"""gymnasium's MuJoCo locomotion tasks, with many envs as the rows of one simulator."""
