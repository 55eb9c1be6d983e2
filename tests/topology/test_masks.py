import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudyno.topology.masks import visible

GPUS = [["GPU-aa11"], ["GPU-ab22", "MIG-cc33", "MIG-dd44"], ["GPU-ee55"]]


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("NoDevFiles", []),
        ("2, 0", [2, 0]),
        ("0,2,-1,1", [0, 2]),
        ("0,3,1", [0]),
        ("GPU-ee,GPU-aa11", [2, 0]),
        ("GPU-a", []),
        ("MIG-cc33,MIG-dd44", [1]),
        ("MIG-GPU-ab22/1/0", [1]),
    ],
)
def test_masks(mask, expected):
    assert visible(mask, GPUS) == expected


@given(st.text("0129,- GPUa/²", max_size=10))
def test_any_mask_selects_distinct_gpus(mask):
    chosen = visible(mask, GPUS)
    assert sorted(chosen) == sorted(set(chosen) & {0, 1, 2})
