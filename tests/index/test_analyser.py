import unicodedata
from dataclasses import replace

import pytest

from rerankd.common.errors import InputError
from rerankd.index.analyser import _STEMMED, Analyser, analyser_spec


def terms(text, language="english"):
    return Analyser(analyser_spec(language)).terms(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The running of Vitamin D, type 2", ["run", "vitamin", "d", "type", "2"]),
        ("“The running” of Vitamin D — type 2", ["run", "vitamin", "d", "type", "2"]),
        ("ERR_CONN_RESET\x00404", ["err", "conn", "reset", "404"]),
        ("北京大学。猫", ["北京", "京大", "大学", "北", "京", "大", "学", "猫"]),
        ("用iPhone15拍", ["用", "iphone15", "拍"]),
        ("コーヒー", ["コー", "ーヒ", "ヒー"]),
        ("서울에서", ["서울", "울에", "에서"]),
        ("กินข้าว", ["กิน", "นข้", "ข้า", "าว"]),
        ("हिन्दी किताब", ["हिन्दी", "किताब"]),
        ("one\u200btwo", ["one", "two"]),
        (" …!? 🙂 \u0301", []),
        ("x" * 10_000, ["x" * 100]),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_terms_of_format_version_1(text, expected):
    assert terms(text) == expected


@pytest.mark.parametrize(
    ("language", "one", "other"),
    [
        ("english", "ＦＵＬＬ ﬁle", "full file"),
        ("english", "résumés", "resume"),
        ("english", "co\u00adoperate", "cooperate"),
        ("none", unicodedata.normalize("NFD", "Việt 서울"), "việt 서울"),
        ("german", "die Häuser", "Haus"),
        ("german", "Straße", "STRASSE"),
        ("french", "les écoles", "ecole"),
        ("russian", "Книги", "книга"),
        ("greek", "ΔΡΟΜΟΣ", "δρόμος"),
        ("turkish", "IŞIK İstanbul", "ışık istanbul"),
        ("arabic", "كِتَاب", "كتـاب"),
        ("hindi", "किताबें", "किताब"),
    ],
)
def test_spellings_of_one_word_match(language, one, other):
    assert terms(one, language) == terms(other, language) != []


def test_no_language_keeps_stopwords_endings_and_accents():
    assert terms("The cafés", "none") == ["the", "cafés"]


def test_stopwords_come_from_the_stored_spec():
    assert Analyser(replace(analyser_spec("en"), stopwords=("cat",))).terms("the cat") == ["the"]


def test_every_listed_language_has_its_stemmer():
    assert all(terms("42", code) == ["42"] for code in _STEMMED)


def test_a_language_is_a_name_or_a_code():
    assert {analyser_spec(name).language for name in ("German", "de", "de-CH", "DE_at")} == {"german"}
    with pytest.raises(InputError, match=r"unknown language 'klingon'.*german"):
        analyser_spec("klingon")
