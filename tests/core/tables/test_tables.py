import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpdiag.core.errors import FpdiagError
from fpdiag.core.tables.files import parse_numbers, read_table, write_csv

ROWS = [["001", "NA"], ["1e3", "café, s'il vous plaît"]]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('id,text\n001,NA\n1e3,"café, s\'il vous plaît"\n', "utf-8-sig"),
        ("Results; run 2\r\n\r\n ID ;Text;\r\n001;NA;\r\n;;\r\n1e3;café, s'il vous plaît;\r\n", "cp1252"),
        ("id\ttext\n001\tNA\nid\ttext\n1e3\tcafé, s'il vous plaît", "utf-16"),
        ("sep=|\nid|text\n001 | NA\n1e3|café, s'il vous plaît\n\n\n", "utf-8"),
        ('{"ID": "001", "text": "NA"}\n\n{"text": "café, s\'il vous plaît", "id": 1e3}\n', "utf-8"),
        ('[{"id": "001", "text": "NA"},\n {"id": "1e3", "text": "café, s\'il vous plaît"}]', "utf-8"),
    ],
)
def test_separators_encodings_and_formats_give_the_same_rows(tmp_path, text, encoding):
    (tmp_path / "table").write_bytes(text.encode(encoding))
    assert read_table(tmp_path / "table", ["id", "text"])[["id", "text"]].to_numpy().tolist() == ROWS


def test_parquet_cells_are_read_as_strings(tmp_path):
    pd.DataFrame({"ID": [7], "p": [{"A": 0.25}], "gap": [None]}).to_parquet(tmp_path / "table")
    assert read_table(tmp_path / "table", ["id"]).to_dict("records") == [{"id": "7", "p.a": "0.25", "gap": ""}]


def test_a_stray_quotation_mark_in_a_tsv_merges_no_rows(tmp_path):
    (tmp_path / "table").write_text('id\ttext\n1\t"It began\n2\tand ended."\n')
    assert read_table(tmp_path / "table", ["id"])["text"].to_dict() == {2: '"It began', 3: 'and ended."'}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no column id, text. It is empty"),
        (b"id,text\n", "no rows"),
        (b"id;words\n1;a\n", "no column text. Its columns are 'id', 'words'"),
        (b"id,text,Text\n1,a,b\n", "more than one column called text"),
        (b"id,text\n1,a\n2,0,5\n", "line 3 has 3 cells"),
        (b'id,text\n1,"a\n2,b\n', "line 2: unexpected end"),
        (b'{"id": 1, "text": "a"}\n{"id"\n', "line 2 is not JSON"),
        (b'// run 2\n{"id": 1, "text": "a"}\n', "line 1 is not JSON"),
        (b"PK\x03\x04", "Save the table as CSV"),
        (b"PAR1 cut short", "cannot be read as a Parquet table"),
    ],
)
def test_errors_name_the_cause(tmp_path, content, cause):
    (tmp_path / "table").write_bytes(content)
    with pytest.raises(FpdiagError, match=cause):
        read_table(tmp_path / "table", ["id", "text"])


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        ([".5", "1E-3", "\N{MINUS SIGN}2", "12.5 %", "", "NA"], [0.5, 0.001, -2, 0.125, np.nan, np.nan]),
        (["0,125", "1,000", "2,5e-1"], [0.125, 1, 0.25]),
    ],
)
def test_number_formats_are_parsed(cells, numbers):
    np.testing.assert_array_equal(parse_numbers(pd.Series(cells), "file"), numbers)


@pytest.mark.parametrize("cells", [["1,234"], ["0,5", "0.5"], ["1.234,5"], ["inf"], ["1e999"], ["1_0"], ["%"]])
def test_ambiguous_or_invalid_numbers_are_rejected(cells):
    with pytest.raises(FpdiagError, match="file, line 0"):
        parse_numbers(pd.Series(cells), "file")


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_numbers_round_trip_exactly(numbers):
    assert parse_numbers(pd.Series([repr(number) for number in numbers]), "file").tolist() == numbers


def test_csv_formulas_are_escaped(tmp_path):
    write_csv(tmp_path / "out.csv", ["=a"], [["+1"], ["\t@x"], ["a;=1"], ["bd-10"], [-0.5]])
    with (tmp_path / "out.csv").open(newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["'=a", "'+1", "'\t@x", "a;'=1", "bd-10", "-0.5"]


@pytest.mark.parametrize(
    "text",
    [
        'id text\n001 NA\n1e3 "café, s\'il vous plaît"\n',
        'Results of run 2\n\n  ID   Text \n  001 \t NA\n\n  1e3   "café, s\'il vous plaît"  \n',
        'Each id and text\nid,text\n001,NA\n1e3,"café, s\'il vous plaît"\n',
    ],
)
def test_spaces_separate_columns_when_no_other_separator_does(tmp_path, text):
    (tmp_path / "table").write_text(text)
    assert read_table(tmp_path / "table", ["id", "text"]).to_numpy().tolist() == ROWS


@pytest.mark.parametrize("separator", [",", "\t", ";", "|", " "])
@pytest.mark.parametrize("columns", [["id", "prediction"], ["label", "generator"], ["file", "text"]])
def test_missing_header_is_reported_with_an_example(tmp_path, separator, columns):
    (tmp_path / "table").write_text(f"A01{separator}psola\nA02{separator}lpc\n")
    with pytest.raises(FpdiagError, match=f"no header .* 'A01', 'psola'. Add a first line .*'{','.join(columns)}'"):
        read_table(tmp_path / "table", columns)


def test_words_in_a_transcript_are_not_a_header(tmp_path):
    (tmp_path / "table").write_text("a.wav,Hello\nb.wav,Put the text in a file\n")
    with pytest.raises(FpdiagError, match="no header"):
        read_table(tmp_path / "table", ["file", "text"])


def test_file_name_is_an_alias_of_file(tmp_path):
    (tmp_path / "alias").write_text("file_name,text\na.wav,Hello\n")
    (tmp_path / "both").write_text("file_name,file\na.wav,b.wav\n")
    assert read_table(tmp_path / "alias", ["file", "text"])["file"].tolist() == ["a.wav"]
    assert read_table(tmp_path / "alias", ["file_name"])["file_name"].tolist() == ["a.wav"]
    assert read_table(tmp_path / "both", ["file"])["file"].tolist() == ["b.wav"]


MALFORMED_TABLES = {
    "short row": ("id text extra\n1 a\n", "line 2 has 2 cells and the header has 3"),
    "unquoted spaces": ("id text\n1 a b\n", "line 2 has 3 cells"),
    "nested objects": ('{"id":' * 2_000 + "1" + "}" * 2_000, "line 1: nesting exceeds 32 levels"),
    "nested arrays": ('{"id":' + "[" * 500_000 + "]" * 500_000 + "}", "line 1: nesting exceeds 32 levels"),
    "duplicate key": ('{"id": 1, "text": "a", "text": "b"}', "line 1: the key 'text' has two values"),
    "duplicate key by case": ('{"id": 1, "text": "a", "Text": "b"}', "line 1: the key 'text' has two values"),
    "surrogate": ('{"id": 1, "text": "\\udcff"}', "unpaired surrogate"),
    "sparse json": ("".join(f'{{"key{index}": 1}}\n' for index in range(8_000)), "limit of 50,000,000 cells"),
    "sparse csv": ("id,text" + ",x" * 8_000 + "\n1" * 8_000, "limit of 50,000,000 cells"),
}


@pytest.mark.parametrize("case", MALFORMED_TABLES)
def test_malformed_tables_are_rejected(tmp_path, case):
    text, cause = MALFORMED_TABLES[case]
    (tmp_path / "table").write_text(text)
    with pytest.raises(FpdiagError, match=cause):
        read_table(tmp_path / "table", ["id", "text"])


def test_nul_padding_is_removed(tmp_path):
    (tmp_path / "table").write_text("id,text\nfirst\0\0,Please call Stella\n")
    assert read_table(tmp_path / "table", ["id"])["id"].tolist() == ["first"]


@pytest.mark.parametrize("text", ["\N{MINUS SIGN}0.75", "café\0\0, s'il vous plaît", "5 °C", "25 €", "语音数据集"])
def test_valid_utf8_is_never_read_as_cp1252(tmp_path, text):
    (tmp_path / "table").write_bytes(f'id,text\np225_001__hifigan,"{text}"\n'.encode())
    assert read_table(tmp_path / "table", ["id"])["text"].tolist() == [text.replace("\0", "")]


def test_markdown_fence_is_not_a_row(tmp_path):
    (tmp_path / "table").write_text("```csv\nid,text\nfirst,Please call Stella\n```\n")
    assert read_table(tmp_path / "table", ["id"])["id"].tolist() == ["first"]
