"""version-1/ is a request log as a server wrote it. Every later release must read it, so it is never rewritten."""

import codecs
import gzip
import json
from pathlib import Path

import msgspec
import pytest

from rerankd.common.errors import InputError
from rerankd.records import record as record_format
from rerankd.records.reading import read_records
from rerankd.records.record import PairRecord, encode
from rerankd.records.replay import replay

FOLDER = Path(__file__).parent / "version-1"
DATA = next(FOLDER.iterdir()).read_bytes()
LINES = DATA.splitlines(keepends=True)
RECORDS = list(read_records(FOLDER))


def changed(**fields):
    return json.dumps(json.loads(LINES[0]) | fields).encode() + b"\n"


@pytest.fixture
def read(tmp_path):
    def read(data, name="log.jsonl"):
        (tmp_path / name).unlink(missing_ok=True)  # overwriting makes some file systems wait for the disk
        (tmp_path / name).write_bytes(data)
        return list(read_records(tmp_path / name))

    return read


def test_a_version_1_log_is_read_and_replayed():
    assert [record.request_id for record in RECORDS] == ["cascade", "cached", "unranked", "no-time"]
    assert [replay(record).order for record in RECORDS] == [[0, 3, 4, 2, 1, 5], [0, 1, 2], [1, 0], [0, 1, 2, 3]]
    assert RECORDS[1].candidates[0].strong == PairRecord(4.992514133453369, 87, False, None)
    assert (RECORDS[2].query, RECORDS[2].ranked) == ("remboursement déjà reçu 退款 🧾", False)


def test_every_field_of_version_1_is_still_written_under_its_name():
    def within(old, new):
        if isinstance(old, dict):
            return all(name in new and within(value, new[name]) for name, value in old.items())
        return len(old) == len(new) and all(map(within, old, new)) if isinstance(old, list) else old == new

    assert within([json.loads(line) for line in LINES], [json.loads(encode(record)) for record in RECORDS])


def test_the_page_names_every_field():
    page = (Path(__file__).parents[2] / "docs/reference/records.md").read_text()
    structs = [kind for kind in vars(record_format).values() if type(kind) is type(msgspec.Struct)]
    names = {name for struct in structs for name in struct.__struct_fields__}
    assert len(names) > 30 and {name for name in names if f"`{name}`" not in page} == set()


@pytest.mark.parametrize("padding", [b"", b"\0" * 50], ids=["cut", "zeros"])
def test_a_last_line_torn_at_any_byte_spoils_nothing(read, caplog, padding):
    last = LINES[2]  # it has characters of two, three and four bytes
    for end in range(len(last) + 1):
        caplog.clear()
        whole = end >= len(last) - 1
        assert read(LINES[3] + last[:end] + padding) == [RECORDS[3], *[RECORDS[2]] * whole]
        assert ("log.jsonl, line 2: the last record was cut short" in caplog.text) == (end > 0 and not whole)


@pytest.mark.parametrize(
    "data",
    [codecs.BOM_UTF8 + DATA, DATA.replace(b"\n", b"\r\n"), b"\n" + DATA.replace(b"\n", b"\n \n"), DATA.rstrip()],
    ids=["bom", "crlf", "blank-lines", "no-last-newline"],
)
def test_a_log_that_was_saved_again_reads_the_same(read, data):
    assert read(data) == RECORDS


def test_a_file_that_was_only_just_begun_holds_no_records_and_is_no_error(read):
    assert read(b"") == read(LINES[0][:9]) == []


def test_what_a_later_release_may_add_is_tolerated(read):
    [record] = read(changed(new_field={"a": 1}, degradations=["new-reason"]))
    assert record == msgspec.structs.replace(RECORDS[0], degradations=["new-reason"])


def test_a_folder_is_read_in_the_order_of_its_names_while_files_come_and_go(tmp_path):
    files = {"d.jsonl": LINES[3], "c.jsonl.gz": gzip.compress(LINES[2]), "b.jsonl": LINES[1], "e.jsonl": b""}
    files |= {"a.jsonl": LINES[0] + LINES[1][:99], "notes.txt": b"notes\n", "._a.jsonl": b"\0\5\n"}
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    (tmp_path / "folder.jsonl").mkdir()
    assert list(read_records(tmp_path)) == RECORDS

    records = read_records(tmp_path)
    next(records)
    (tmp_path / "b.jsonl").unlink()
    assert list(records) == RECORDS[2:]


BAD_LINES = {
    "torn": (LINES[1][:99] + b"\n", "not one JSON object"),
    "joined": (LINES[1].rstrip() + LINES[1], "not one JSON object"),
    "run": (b"q1 Q0 d1 1 2.5 run\n", "not one JSON object"),
    "queries": (b'{"_id": "1", "text": "refund"}\n', "it has no format_version"),
    "array": (b"[1]\n", "it has no format_version"),
    "newer": (changed(format_version=2), "format_version 2, and this release reads 1"),
    "newer-shape": (changed(format_version=2, candidates={}), "format_version 2, and this release reads 1"),
    "type": (changed(top_n="ten"), "`$.top_n`"),
    "missing": (changed(candidates=[{"id": "a", "chars": 1}]), "`passage` - at `$.candidates[0]`"),
    "hit": (changed(hits=[7]), "a hit is not one of its 6 candidates"),
    "tier": (changed(tiers={"cheap_k": 7, "strong_k": 0}), "a tier is longer than its 6 candidates"),
    "latin-1": (LINES[2].replace("é".encode(), b"\xe9"), "UTF-8"),
    "utf-16": (LINES[2].decode().encode("utf-16"), "UTF-8"),
}


@pytest.mark.parametrize(("line", "cause"), BAD_LINES.values(), ids=BAD_LINES)
def test_a_bad_line_is_named_with_its_file_and_cause(read, tmp_path, line, cause):
    with pytest.raises(InputError) as caught:
        read(LINES[0] + line + LINES[3])
    message = str(caught.value)
    assert message.startswith(f"{tmp_path / 'log.jsonl'}, line 2: ") and cause in message and "\n" not in message


def test_a_path_that_cannot_hold_records_says_so(read, tmp_path):
    with pytest.raises(InputError, match=r"holds no \.jsonl file"):
        list(read_records(tmp_path))
    with pytest.raises(InputError, match=r"missing\.jsonl: No such file"):
        list(read_records(tmp_path / "missing.jsonl"))
    with pytest.raises(InputError, match="line 1: not one JSON object"):
        read(b"query,document")
    with pytest.raises(InputError, match="not a whole gzip file"):
        read(gzip.compress(DATA)[:-20], "log.jsonl.gz")
