import math
import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rerankd.common.errors import InputError
from rerankd.index.filters import AnyOf, Equals, Range
from rerankd.inputs.corpus import Document
from rerankd.ranking.fusion import ArmName

INJECTION = "x' OR '1'='1"
STRINGS = ["", "1", "a", "a\x00b", "A", "é", "\uffff", "🙂", "2024-01-31", "%", INJECTION]
NUMBERS = [-1.5, 0, 1, 1.0, 2, 2**60]
SCALARS = [*STRINGS, *NUMBERS, True, False]
HELD = [*SCALARS, None, {"a": 1}, [], ["a", "a", 2, True], [0, 2], [["a"]]]
FIELDS = ["f", 'g"; DROP TABLE documents; --']
DOCUMENTS = [
    Document(f"d{number}", "", "pump", {FIELDS[0]: value, FIELDS[1]: HELD[number * 7 % len(HELD)]})
    for number, value in enumerate(HELD)
] + [Document("bare", "", "pump", {})]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Equals(" ", 1), "field is blank"),
        (lambda: Equals("f", None), "not null"),
        (lambda: Equals("f", math.nan), "not nan"),
        (lambda: Equals("f", 10**400), "finite numbers"),
        (lambda: AnyOf("f", (1, [2])), "not list"),
        (lambda: Range("f"), "at least one"),
        (lambda: Range("f", gte=1, lt="z"), "all numbers or all strings"),
        (lambda: Range("f", gt=True), "all numbers or all strings"),
        (lambda: Range("f", lt=math.inf), "not inf"),
    ],
)
def test_a_bad_condition_is_refused(make, message):
    with pytest.raises(InputError, match=message):
        make()


def passes(metadata, condition):
    """The contract, spelt out."""

    def alike(one, other):
        return type(one) is type(other) or {type(one), type(other)} == {int, float}

    def holds(value):
        if isinstance(condition, Range):
            tests = {"gte": operator.ge, "gt": operator.gt, "lte": operator.le, "lt": operator.lt}
            return all(alike(value, bound) and tests[name](value, bound) for name, bound in condition.bounds.items())
        wanted = condition.values if isinstance(condition, AnyOf) else [condition.value]
        return any(alike(value, each) and value == each for each in wanted)

    held = metadata.get(condition.field)
    return any(map(holds, held if isinstance(held, list) else [held]))


def test_both_arms_return_exactly_the_documents_that_pass(indexed):
    index = indexed(DOCUMENTS)
    fields, scalars = st.sampled_from([*FIELDS, "absent"]), st.sampled_from(SCALARS)
    bounds = st.sampled_from([STRINGS, NUMBERS]).flatmap(
        lambda values: st.dictionaries(st.sampled_from(["gte", "gt", "lte", "lt"]), st.sampled_from(values), min_size=1)
    )
    conditions = st.one_of(
        st.builds(Equals, fields, scalars),
        st.builds(AnyOf, fields, st.lists(scalars, max_size=5).map(tuple)),
        st.builds(lambda field, named: Range(field, **named), fields, bounds),
    )

    @settings(max_examples=200, derandomize=True, deadline=None, database=None)
    @given(st.lists(conditions, max_size=2).map(tuple))
    def check(where):
        expected = {document.id for document in DOCUMENTS if all(passes(document.metadata, each) for each in where)}
        for arm in index.arms.values():
            assert set(arm.search("pump", 1000, where).doc_ids) == expected

    check()


def test_true_and_one_are_not_confused_by_the_cache(indexed):
    documents = [Document("flag", "", "pump", {"f": True}), Document("number", "", "pump", {"f": 1})]
    arm = indexed(documents, dense=False).arms[ArmName.LEXICAL]
    assert [arm.search("pump", 9, (Equals("f", value),)).doc_ids for value in (True, 1)] == [["flag"], ["number"]]


def test_any_of_takes_more_values_than_sqlite_takes_parameters(indexed):
    documents = [Document(str(number), "", "pump", {"n": number}) for number in range(4)]
    arm = indexed(documents, dense=False).arms[ArmName.LEXICAL]
    assert arm.search("pump", 9, (AnyOf("n", tuple(range(1, 80_000, 2))),)).doc_ids == ["1", "3"]
