import vmpo


def test_ant_is_the_papers_and_ant_local_departs_by_name():
    ant, local = vmpo.load_config("ant"), vmpo.load_config("ant-local")
    assert (ant.env.num_envs, ant.batch.round_unrolls * ant.batch.unroll_length) == (6400, 256_000)
    assert (ant.loss.centred, ant.loss.top_fraction, ant.loss.importance_weights) == (False, 0.5, False)
    assert (local.loss.centred, local.loss.top_fraction) == (True, 1.0)
