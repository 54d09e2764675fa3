import torch
from hypothesis import given
from hypothesis import strategies as st

from vmpo.algorithm.popart import PopArt

seeds = st.integers(0, 2**31)
close = torch.testing.assert_close


@given(seeds, st.integers(1, 300))
def test_popart_keeps_its_values_at_any_width(seed, width):
    torch.manual_seed(seed)
    head, features = PopArt(width, 0.3, 1e-2, 1e6).double(), torch.randn(9, width).double()
    before = head.value(features)
    head.update(100 + 30 * torch.randn(1, 9), torch.arange(9)[None] < 6)
    assert head.mean > 10
    close(head.value(features), before)
