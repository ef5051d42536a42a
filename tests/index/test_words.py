"""What people look up exactly, on the lexical arm of a real index."""

import pytest

from rerankd.inputs.corpus import Document
from rerankd.ranking.fusion import ArmName

# The wanted document comes after its rivals, which a tie would put first.
TEXTS = [
    *(f"Notes on {one}." for one in ("9.8.7", "8.9.7", "7.8.9", "6.5.2", "v2.5.6", "172.16.5.4", "172.16.4.5")),
    *(f"Write to {one} today." for one in ("kim@lee.org", "lee@kim.org")),
    *(f"A guide for {one} users." for one in ("F", "F#", "G++", "G", "net", ".NET")),
    *("Fault 7730 in the TMP folder.", "Fault TMP-7730 is a jam.", "Fault QX9912 is a leak."),
    *("Call parseHTTPHeaderValue first.", "Set retry_limit_max to 3.", "Set the max retry limit, or a limit to retry."),
    *("Ask for it at the desk.", "Ask for IT at the desk.", "A dose of vitamin K.", "Doses of vitamin A."),
    *("Drawing up your will.", "To do or not to do.", "Trains to Białystok and Bodø.", "Ο δρόμος για τη Λάρισα"),
    *("اتاق ۴۲۷", "Ёлка и ещё"),
]
DOCUMENTS = [
    *(Document(f"d{number}", "", text, {}) for number, text in enumerate(TEXTS)),
    Document("body", "Gardens", "Tulips need sun.", {}),
    Document("title", "Tulips", "Gardens need sun.", {"brand": "Bloomwell"}),
    Document("KT-88213", "", "Steel kettle.", {"SKU": ["4006381333931", "ab 77-x"]}),
]
WANTED = {
    "7.8.9": "7.8.9",
    "2.5.6": "v2.5.6",
    "v7.8.9": "7.8.9",
    "172.16.4.5": "172.16.4.5",
    "lee@kim.org": "lee@kim",
    "F#": "F#",
    "g++": "G++",
    "G": "for G users",
    ".net": ".NET",
    "TMP7730": "TMP-7730",
    "qx-9912": "QX9912",
    "QX 9912": "QX9912",
    "http header": "parseHTTP",
    "retryLimitMax": "retry_limit",
    "retry_limit_max": "retry_limit",
    "IT": "for IT",
    "IT desk": "for IT",
    "vitamin A": "vitamin A",
    "vitamin a": "vitamin A",
    "will": "your will",
    "Bialystok": "Białystok",
    "bodo": "Bodø",
    "ΛΑΡΙΣΑ": "Λάρισα",
    "427": "۴۲۷",
    "елка": "Ёлка",
    "tulip": "Gardens need",
    **dict.fromkeys(("KT-88213", "kt88213", "price of KT-88213?", "4006381333931", "AB 77-X"), "Steel"),
    "or not to": "not to do",
}


def check_exact_terms(index):
    texts, arm = {one.id: one.text for one in DOCUMENTS}, index.arms[ArmName.LEXICAL]
    firsts = {query: [texts[one] for one in arm.search(query, 1, ()).doc_ids] for query in WANTED}
    assert {query: first for query, first in firsts.items() if WANTED[query] not in "".join(first)} == {}


def test_each_comes_first(indexed):
    check_exact_terms(indexed(DOCUMENTS, dense=False, chunking=False))


def test_a_stop_word_inside_a_question_finds_nothing_by_itself(indexed):
    arm = indexed(DOCUMENTS, dense=False, chunking=False).arms[ArmName.LEXICAL]
    assert arm.search("Is it in the zoo", 9, ()).doc_ids == []


@pytest.mark.parametrize(("weights", "found"), [((), []), ((("brand", 1),), ["title"])])
def test_a_field_is_searched_once_it_has_a_weight(indexed, weights, found):
    index = indexed(DOCUMENTS, dense=False, chunking=False, field_weights=weights)
    assert index.arms[ArmName.LEXICAL].search("bloomwell", 9, ()).doc_ids == found
