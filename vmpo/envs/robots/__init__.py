"""`vmpo.Task`: MuJoCo envs that are written over arrays, and stepped as the rows of one `Batch`."""
