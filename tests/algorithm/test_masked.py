import torch
from hypothesis import given
from hypothesis import strategies as st

from vmpo.algorithm import masked


@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans()), min_size=1, max_size=40), st.integers(1, 100))
def test_top_set_has_its_exact_size_despite_ties_and_masks(rows, percent):
    advantages, valid = (torch.tensor(column) for column in zip(*rows, strict=True))
    top, real = masked.top(advantages.float(), valid, percent / 100), int(valid.sum())
    assert top.sum() == min(real, max(1, real * percent // 100))
    assert not (top & ~valid).any()
    if (rest := valid & ~top).any():
        assert advantages[top].min() >= advantages[rest].max()
