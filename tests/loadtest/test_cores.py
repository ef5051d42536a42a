import itertools

import pytest

from rerankd_loadtest.cores import CpuTime, layout


@pytest.mark.parametrize(("process_s", "event_loop_s", "cores"), [(60, 2, 15), (7, 2.5, 1), (1, 1, 1)])
def test_a_process_is_given_half_of_what_would_fill_its_event_loop(process_s, event_loop_s, cores):
    assert CpuTime(process_s, event_loop_s).usable_cores == cores


@pytest.mark.parametrize(
    ("servers", "workers", "usable", "expected"),
    [(25, 2, 15, (4, 13)), (0.1, 4, 15, (1, 4)), (2.5, 4, 4, (3, 4)), (1, 64, 10, (2, 10))],
)
def test_cores_are_divided_among_the_fewest_processes(servers, workers, usable, expected):
    assert layout(servers, workers, CpuTime(2 * usable, 1)) == expected


def test_no_process_gets_more_cores_than_it_can_use_and_none_are_missing():
    for servers, workers, usable in itertools.product((0.3, 1, 2.5, 17), (1, 2, 16, 64), (1, 3, 20)):
        processes, cores_each = layout(servers, workers, CpuTime(2 * usable, 1))
        assert cores_each <= usable
        assert processes * cores_each >= servers * min(workers, 2 * usable)
