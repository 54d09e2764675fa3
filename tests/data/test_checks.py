import numpy as np
import pytest

import vmpo
from support import train_small

PICTURE = np.random.default_rng(0).integers(0, 256, (12, 12, 3), np.uint8)
HALF = np.float32([0.5])


@pytest.mark.parametrize(
    ("sign", "wrong", "message"),
    [
        ("pixels", PICTURE.transpose(2, 0, 1), r"shape \(3, 12, 12\), and should have \(12, 12, 3\)"),
        ("pixels_and_box", (HALF, PICTURE / 255), r"observation\[1\] is float64 from 0 to 1, and should be uint8"),
        ("pixels_and_box", (HALF, PICTURE - 128.0), r"from -128 to 127"),
        ("pixels_and_box", (HALF * np.nan, PICTURE), r"observation\[0\] holds NaN"),
        ("discrete", -4, "observation is -4, and should be a whole number from -7 to -5"),
        ("discrete", -5.5, "is -5.5"),
        ("multi_discrete", [[1, 9]], r"observation\[0\]\[1\] is 9, and should be a whole number from 10 to 12"),
        ("nested", {"z": [0, 1], "a": (0, {})}, r"observation\['a'\]\[1\]\['b'\] is missing"),
    ],
)
def test_act_names_the_part_that_is_wrong(sign, wrong, message, tmp_path):
    policy = vmpo.load_policy(train_small(tmp_path, "toy_envs:Quiz", {"run.total_steps": 1}, sign=sign))
    for call in (policy.act, policy.value):
        with pytest.raises(ValueError, match=message):
            call(wrong)


def test_other_forms_of_the_same_numbers_are_taken(tmp_path):
    policy = vmpo.load_policy(train_small(tmp_path, "toy_envs:Quiz", sign="pixels"))
    forms = PICTURE, PICTURE.tolist(), PICTURE[None], PICTURE.ravel(), PICTURE.astype(float)
    assert len({policy.value(form) for form in forms}) == 1
