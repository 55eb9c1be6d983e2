from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from gpudyno.topology.shares import share_out

CORES = [frozenset([core, core + 8]) for core in range(8)]
LEFT, RIGHT = (frozenset().union(*cores) for cores in (CORES[:4], CORES[4:]))


@given(st.lists(st.frozensets(st.integers(0, 15), min_size=1), min_size=1, max_size=40))
def test_shares_are_never_empty_and_are_shared_only_by_need(pools):
    shares = share_out(CORES, pools)
    users = Counter(cpu for share in shares for cpu in share)
    assert all(shares)
    assert max(users.values()) == -(-len(pools) // 16)
    if len(pools) <= len(CORES):
        assert all(core <= share or not core & share for core in CORES for share in shares)


def test_a_rank_that_can_go_anywhere_leaves_the_others_their_part():
    assert list(map(len, share_out(CORES, [LEFT | RIGHT, LEFT]))) == [8, 8]


def test_ranks_beyond_the_near_cores_take_far_ones():
    shares = share_out(CORES, [LEFT] * 5)
    assert shares == CORES[:5]
