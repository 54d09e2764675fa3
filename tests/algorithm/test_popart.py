import torch
from hypothesis import given
from hypothesis import strategies as st

from vmpo.algorithm.popart import PopArt
from vmpo.algorithm.warm_start import WarmPopArt

seeds = st.integers(0, 2**31)
close = torch.testing.assert_close


@given(seeds, st.integers(1, 300), st.integers(1, 4))
def test_popart_keeps_its_values_at_any_width(seed, width, tasks):
    torch.manual_seed(seed)
    head, features = PopArt(width, 0.3, 1e-2, 1e6, tasks).double(), torch.randn(1, 9, width).double()
    task = torch.arange(9)[None] % tasks
    before = head.value(features, task)
    head.update(100 + 10 * torch.randn(1, 9), torch.arange(9)[None] < 6, task)
    assert (head.mean > 10).all()
    close(head.value(features, task), before)


@given(seeds, st.sampled_from([PopArt, WarmPopArt]))
def test_each_task_fares_as_it_would_alone_even_when_a_batch_lacks_it(seed, kind):
    torch.manual_seed(seed)
    together, alone = kind(2, 0.3, 1e-2, 1e6, 3).double(), [kind(2, 0.3, 1e-2, 1e6).double() for _ in range(3)]
    together.load_state_dict(
        {name: torch.cat([each.state_dict()[name] for each in alone]) for name in together.state_dict()}
    )
    for _ in range(4):
        task, valid, features = torch.randint(3, (1, 4)), torch.rand(5, 4) < 0.8, torch.randn(5, 4, 2).double()
        targets = (1 + torch.randn(5, 4).double()) * 100**task
        together.update(targets, valid, task)
        for index, head in enumerate(alone):
            head.update(targets, own := valid & (task == index), 0 * task)
            close(together.value(features, task)[own], head.value(features, 0 * task)[own])
            close(together.normalise(targets, task)[own], head.normalise(targets, 0 * task)[own])
