import pytest

from rerankd.common.errors import InputError
from rerankd.config.loading import load_collection, load_config
from rerankd.offline.learning.folder import learning_folder
from rerankd.offline.tuning.config_file import config_text, users_part

INLINE = 'synonyms = [["sofa", "couch"]]\nrules = [{ query = "refund", pin = ["a", 7], hide = "b" }]\ntop_n = 5\n'
TABLES = 'synonyms = [["sofa", "couch"]]\ntop_n = 5\n\n[[rules]]\nquery = "refund"\npin = ["a", 7]\nhide = "b"\n'


def written(path, text):
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('synonyms = ["sofa", "couch"]', r"synonyms\[0\]: each group must list two or more"),
        ('synonyms = [["sofa"]]', r"synonyms\[0\]: each group must list two or more"),
        ('synonyms = [["sofa", " - "]]', r"synonyms\[0\]\[1\]: ' - ' has no word"),
        ('synonyms = "sofa"', "synonyms must be a list, as in"),
        ('[rules]\nquery = "a"', "rules must be a list, as in"),
        ('rules = ["a"]', r"rules\[0\]: a rule is a table"),
        ('rules = [{ pin = "a" }]', r"rules\[0\]: a rule needs query or contains"),
        ('rules = [{ query = "a" }]', r"rules\[0\]: a rule needs pin or hide"),
        ('rules = [{ query = "a", pins = "b" }]', r"rules\[0\].pins: a rule is a table of query, contains, pin"),
        ('rules = [{ query = "a", pin = "b", hide = "b" }]', "'b' is in both pin and hide"),
        ('rules = [{ query = "a", pin = [true] }]', r"rules\[0\].pin: Input should be a valid string"),
        ('rules = [{ query = "a", hide = " " }]', r"rules\[0\].hide: "),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_config(written(tmp_path / "rerankd.toml", text))


@pytest.mark.parametrize("text", [INLINE, TABLES])
def test_tuning_and_learning_keep_them(tmp_path, text):
    path = written(tmp_path / "rerankd.toml", text)
    before = load_config(path)
    assert (before.rules[0].pin, before.rules[0].hide) == (("a", "7"), ("b",))
    keys = {"strong_k": 3, "tuned_fingerprint": {"dense": "x"}}

    def check(path):
        after = load_config(path)
        assert (after.synonyms, after.rules, after.top_n, after.strong_k) == (before.synonyms, before.rules, 5, 3)

    for _ in range(2):
        check(written(path, config_text(keys, "tune", "", users_part(path), tmp_path)))
    for given in (path, path, None):
        with learning_folder(tmp_path / "learned", given, None) as folder:
            check(written(folder.config, config_text(keys, "learn", "", folder.kept, folder.path)))


def test_a_collection_has_its_own(tmp_path):
    written(tmp_path / "b.toml", 'synonyms = [["tv", "telly"]]')
    collections = 'collections = { b = { index = "b", config = "b.toml" } }'
    own = load_collection(load_config(written(tmp_path / "a.toml", INLINE + collections)), "b")
    assert (own.synonyms, own.rules) == ((("tv", "telly"),), ())
