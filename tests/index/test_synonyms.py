import pytest

from rerankd.index.synonyms import MAX_WORDINGS, Synonyms

GROUPS = [
    ["sofa", "Couch"],
    ["PTO", "paid time off"],
    ["tv", "tv set"],
    ["c++", "cpp"],
    ["city", "town"],
    ["IT", "tech support"],
    ["US", "USA"],
    ["café", "über-bar", "éclair"],
    ["沙发", "长椅"],
    ["софа", "диван"],
]
SYNONYMS = Synonyms(GROUPS, "english")


@pytest.mark.parametrize(
    ("query", "wordings"),
    [
        ("red SOFAS", ["red Couch"]),
        ("the couch's legs", ["the sofa's legs"]),
        ("Paid-time  off?", ["PTO?"]),
        ("tv sets", ["tv"]),
        ("C++ book", ["cpp book"]),
        ("红色沙发", ["红色长椅"]),
        ("pto in cities", ["paid time off in cities", "pto in town", "paid time off in town"]),
        ("IT in the US", ["tech support in the US", "IT in the USA", "tech support in the USA"]),
        ("Is it for us?", None),
        ("c book", None),
        ("paid time", None),
        ("sofabed", None),
    ],
)
def test_the_other_wordings_of_a_query(query, wordings):
    matches = SYNONYMS.matches(query)
    assert (matches and matches.wordings) == wordings


@pytest.mark.parametrize(
    ("query", "text", "read"),
    [
        ("sofa", "COUCHES, a couchette and a slouch", "sofa, a couchette and a slouch"),
        ("sofa", "A couch is a sofa", "A couch is a sofa"),
        ("pto", "Paid time\noff is paid time.", "pto is paid time."),
        ("tech support", "It is for IT to fix it.", "It is for tech support to fix it."),
        ("cafe", "An ÉCLAIR, an eclair", "An cafe, an cafe"),
        ("town", "Two cities.", "Two town."),
        ("cafe", "Die Über-Bar", "Die cafe"),
        ("софа", "Диван, недиван", "софа, недиван"),
        ("沙发", "红色长椅。", "红色沙发。"),
    ],
)
def test_a_text_is_put_in_the_query_s_words(query, text, read):
    assert SYNONYMS.matches(query).reworded(text) == read


def test_a_large_group_has_few_wordings_and_loses_no_word():
    words = [f"word{number}" for number in range(50)]
    matches = Synonyms([words], "english").matches("word0 " * 100)
    assert (len(matches.wordings), matches.has_more_wordings) == (MAX_WORDINGS, True)
    assert set(matches.widened.split()) == set(words)
