"""Lists of sizes that are no shape, and views that no memory could hold."""

import pytest
from processes import run_program

import fastad


@pytest.mark.parametrize(
    ("sizes", "lengths"), [([10] * 19, [10] * 19), ([2] * 95, [2] * 95), (2**62, [190])]
)
def test_the_sizes_of_a_split_are_not_multiplied(sizes, lengths):
    assert [len(part) for part in fastad.ones(190).split(sizes)] == lengths


def test_a_vector_is_shared_among_many_parameters():
    parameters = [p for _ in range(4) for p in fastad.nn.Linear(64, 64).parameters()]
    vector = fastad.arange(4 * 65 * 64.0)
    fastad.nn.utils.vector_to_parameters(vector, parameters)
    assert fastad.nn.utils.parameters_to_vector(parameters).equal(vector)


def test_repeats_are_judged_by_the_size_of_the_result():
    with pytest.raises(MemoryError):
        fastad.ones(2**20).repeat(2**50)
    with pytest.raises(MemoryError):
        fastad.ones(2**20).repeat_interleave(2**50)
    with pytest.raises(RuntimeError, match="non-negative"):
        fastad.ones(2).tile(-1)


def test_reducing_or_scanning_a_huge_expand_is_refused():
    source = """
        import fastad
        both = '''sum mean prod amax amin max min argmax argmin any all count_nonzero nansum nanmean
            var std norm median'''.split()
        along = "cumsum cumprod cummax cummin logcumsumexp logsumexp softmax sort".split()
        x = fastad.ones(1).expand(10**6, 10**6)
        flags = fastad.ones(1, dtype=fastad.bool).expand(x.shape)
        calls = [(x, name, {}) for name in [*both, "aminmax", "unique", "nonzero"]]
        calls += [(x, name, {"dim": dim}) for name in both + along for dim in (0, 1)]
        calls += [(flags, name, {}) for name in ("any", "all", "sum", "max", "nonzero")]
        for tensor, name, options in calls:
            try:
                print(name, getattr(tensor, name)(**options))
            except MemoryError:
                pass
            except RuntimeError as error:
                assert "cannot sort more than" in str(error)
        try:
            print(fastad.vmap(fastad.sum)(x))
        except MemoryError:
            pass
    """
    assert run_program(source) == ""
