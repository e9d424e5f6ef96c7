import bz2
import gzip
import lzma
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncloader.datasets.tar.compression import STEP, Inflater
from asyncloader.datasets.tar.records import RecordParser
from tests.support.shards import tar_bytes

FILES = [("a.cls", b"1"), ("a.bin", b"x" * 700), ("b.cls", b"2"), ("b.bin", b"y" * 512)]
RECORDS = [("a", {"cls": b"1", "bin": b"x" * 700}), ("b", {"cls": b"2", "bin": b"y" * 512})]
ARCHIVE = tar_bytes(FILES)
END = len(ARCHIVE.rstrip(b"\0"))
COMPRESSORS = [bytes, gzip.compress, bz2.compress, lzma.compress]


def parse(data, step=1 << 30, limit=1 << 20, into=None):
    parser = RecordParser("s.tar", frozenset({"cls", "bin", "seg.png"}), limit)
    found = [] if into is None else into
    for start in range(0, len(data) + 1, step):
        for records in parser.feed(data[start : start + step], start + step > len(data)):
            found += [(record.key, record.files) for record in records]
    return found


def entry(name, **attributes):
    info = tarfile.TarInfo(name)
    for attribute, value in attributes.items():
        setattr(info, attribute, value)
    return info, b""


def with_size_field(field):
    header = bytearray(tarfile.TarInfo("a.bin").tobuf(tarfile.USTAR_FORMAT))
    header[124:136], header[148:156] = field, b" " * 8
    header[148:156] = b"%06o\0 " % sum(header)
    return bytes(header) + b"abc".ljust(512, b"\0") + bytes(1024)


@given(
    st.dictionaries(st.text("aé猫 =\n-", min_size=1, max_size=30), st.binary(max_size=1500)),
    st.sampled_from(["", "./", "v1.0/", "folder/" * 20]),
    st.sampled_from([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
    st.sampled_from(COMPRESSORS),
    st.integers(10, 5000),
)
def test_it_reads_what_tarfile_writes_however_it_arrives(samples, folder, form, compress, step):
    data = tar_bytes([(f"{folder}{key}.bin", content) for key, content in samples.items()], form)
    expected = [(folder + key, {"bin": content}) for key, content in samples.items()]
    assert parse(compress(data), step) == expected


def test_files_are_grouped_as_webdataset_groups_them():
    files = [
        entry("x.d", type=tarfile.DIRTYPE),
        ("README", b"-"),
        ("__meta__/a.cls", b"-"),
        ("x.d/a.CLS", b"1"),
        ("x.d/._a.seg.png", b"-"),
        ("x.d/a.seg.png", b"mask"),
        ("x.d/a.json", b"{}"),
    ]
    assert parse(tar_bytes(files)) == [("x.d/a", {"cls": b"1", "seg.png": b"mask", "json": None})]


def test_gzip_members_and_padding_follow_one_another():
    data = gzip.compress(ARCHIVE[:999]) + gzip.compress(b"") + gzip.compress(ARCHIVE[999:])
    for step in range(10, 60):
        assert parse(data + bytes(100), step) == RECORDS


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_every_cut_is_an_error_and_gives_no_partial_sample(compress):
    data = compress(ARCHIVE[: END + 1024])
    assert parse(data) == RECORDS
    for length in range(len(data)):
        found = []
        with pytest.raises(ValueError, match=r"shard s\.tar: .* truncated"):
            parse(data[:length], into=found)
        assert found == RECORDS[: len(found)]


def test_any_changed_header_byte_is_an_error():
    data = tar_bytes(FILES, tarfile.USTAR_FORMAT)
    for position in range(1024, 1536):
        damaged = bytearray(data)
        damaged[position] ^= 0x01
        with pytest.raises(ValueError, match="header at byte 1,024 is damaged"):
            parse(bytes(damaged))


@given(st.sampled_from(COMPRESSORS[1:]), st.integers(0, 10_000), st.integers(1, 255))
def test_damaged_compressed_data_is_an_error_or_harmless(compress, position, bits):
    data = bytearray(compress(ARCHIVE))
    data[position % len(data)] ^= bits
    try:
        outcome = parse(bytes(data))
    except ValueError as error:
        outcome = str(error).partition(":")[0]
    assert outcome in (RECORDS, "cannot read the shard s.tar")


BAD_ARCHIVES = {
    "not a tar": b"<html>Please log in</html>" * 100,
    "joined together": ARCHIVE + ARCHIVE,
    "data follows the end marker": ARCHIVE[:2048] + bytes(2560) + ARCHIVE[4608:],
    "unfinished download": ARCHIVE[:4608] + bytes(100_000),
    "header at byte 1,024": ARCHIVE[:1024] + bytes(2048),  # a pax header, but not its file
    "'a.cls' twice": tar_bytes([FILES[0]] * 2),
    "hard-dereference": tar_bytes([entry("a.bin", type=tarfile.LNKTYPE, linkname="b.bin")]),
    "sparse": tar_bytes([entry("a.bin", pax_headers={"GNU.sparse.major": "1"})]),
    "8 GiB": tar_bytes([entry("a.bin", pax_headers={"size": "9000000000"})]),
    "header at byte 2,048": ARCHIVE[:2560] + ARCHIVE[2560:].replace(b"13 mtime", b"00 mtime"),
    "8,589,934,591 bytes, but max_sample_bytes": with_size_field(b"77777777777\0"),
    "is not a tar": with_size_field(b"-0000001000\0"),
}


@pytest.mark.parametrize("message", BAD_ARCHIVES)
def test_bad_archives_get_an_error_that_names_the_cause(message):
    with pytest.raises(ValueError, match=message):
        parse(BAD_ARCHIVES[message])


@pytest.mark.parametrize("step", [100, 1 << 20])
@pytest.mark.parametrize("field", [b"00000000003\0", b"00000000000\0"])
def test_a_pax_size_holds_for_the_next_file_alone(field, step):
    pax = entry("a.bin", pax_headers={"size": "3"})[0].tobuf(tarfile.PAX_FORMAT)[:1024]
    data = pax + with_size_field(field)[:1024] + tar_bytes(FILES[2:], tarfile.USTAR_FORMAT)
    assert parse(data, step) == [("a", {"bin": b"abc"}), RECORDS[1]]
    with pytest.raises(ValueError, match="not a tar"):
        parse(data.replace(b"size=3", b"size=x"))


def test_a_binary_size_field_is_read():
    assert parse(with_size_field(b"\x80" + (3).to_bytes(11))) == [("a", {"bin": b"abc"})]


def test_a_sample_of_endless_empty_files_reaches_the_limit():
    with pytest.raises(ValueError, match="max_sample_bytes is 10,000"):
        parse(tar_bytes((f"a.{number}", b"") for number in range(100)), limit=10_000)


@pytest.mark.parametrize("compress", COMPRESSORS[1:])
def test_highly_compressed_data_is_inflated_in_bounded_steps(compress):
    data = compress(bytes(5 * STEP + 1))
    sizes = list(map(len, Inflater(data).feed(data)))
    assert (max(sizes), sum(sizes)) == (STEP, 5 * STEP + 1)
