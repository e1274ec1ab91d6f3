import csv

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nestkit as nk
from nestkit.cli.counts import read_counts

CLEAN_TABLE = "clinic,successes,trials\nNorth,4,14\nZürich,0,20\nWest,312,1250\n"
EXPECTED_COUNTS = [[4, 0, 312], [14, 20, 1250]]


@pytest.fixture
def read_table(tmp_path):
    def read_table(content, **columns):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        counts = read_counts(path, **columns)
        return [counts.successes.tolist(), counts.trials.tolist()]

    return read_table


EQUIVALENT_TABLES = {
    "clean": CLEAN_TABLE,
    **{f"separator {s!r}": CLEAN_TABLE.replace(",", s) for s in (";", "\t", "|", "   ", " , ")},
    **{
        f"line end {end!r}": CLEAN_TABLE.replace("\n", end)
        for end in ("\r\n", "\r", "\n\n", ",,\n")
    },
    **{code: CLEAN_TABLE.encode(code) for code in ("utf-8-sig", "utf-16", "cp1252", "mac_roman")},
    "capitals": CLEAN_TABLE.upper(),
    "empty rows": CLEAN_TABLE.replace("\n", "\n,,\n"),
    "title": 'sep=,\n"Successes, trials"\nSurvey,2024,3\n\n' + CLEAN_TABLE,
    "notes": CLEAN_TABLE.replace("West", "# moved in 2020\nWest") + "\nSource: Smith 1982\n",
    "total": CLEAN_TABLE + "Total,316,1284\n",
    "leading total": CLEAN_TABLE.replace("North", "Total,316,1284\nNorth"),
    "padded notes": CLEAN_TABLE + "Source: Smith,,\n,,\nDraft,,\n",
    "omitted empty cells": CLEAN_TABLE.replace("trials", "trials,notes").replace("20", "20,new"),
    "numbered labels": CLEAN_TABLE.replace("North", "#1").replace("West", "#3"),
    "empty first column": "," + CLEAN_TABLE.replace("\n", "\n,"),
    "savetxt": "# y n\n4.0e0 14\n# moved in 2020\n0 20\n312 1.25e+03\n",
    "code fence": f"```csv\n{CLEAN_TABLE}```\n",
    "quoted decimal commas": 'y,n,rate\n"4,000",14,"0,29"\n0,20,0\n"312,000",1250,"0,25"\n',
    "repeated header": CLEAN_TABLE.replace("West", "clinic,successes,trials\nWest"),
    "decimals": "successes;trials\n4,0;14,0\n0,0;20,0\n312,0;1.250,00\n",
    "thousands": CLEAN_TABLE.replace("1250", '"1,250"'),
    "spaced thousands": CLEAN_TABLE.replace("1250", "1\u202f250"),
    "other order": "N,rate,Events\n14,.29,4\n20,0,0\n1.25e3,.25,312\n",
    "failures": "trial,successes,failures\n101,4,10\n102,0,20\n999,312,938\n",
    "a group called ALL": CLEAN_TABLE.replace("North", "ALL"),
}


@pytest.mark.parametrize("name", EQUIVALENT_TABLES)
def test_equivalent_tables_give_the_same_counts(read_table, name):
    assert read_table(EQUIVALENT_TABLES[name]) == EXPECTED_COUNTS


def test_columns_are_chosen_by_name_or_number(read_table):
    table = "Tumours (n),Rats\n4,14\n0,20\n312,1250\n"
    assert read_table(table, successes="tumours (N)", trials="rats") == EXPECTED_COUNTS
    assert read_table(table, successes="1", trials="2") == EXPECTED_COUNTS
    assert read_table(table.split("\n", 1)[1], successes="1", trials="2") == EXPECTED_COUNTS
    assert read_table(table, successes="1", failures="Rats")[1] == [18, 20, 1562]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (b"PK\x03\x04\x00", "Save the sheet as CSV"),
        ("successes,trials\n", "no data below"),
        ("heads,tails\n4,14\n5,9\n", "'heads', 'tails'.*--successes"),
        ("y,k,n\n1,2,3\n", "could each hold the successes"),
        (CLEAN_TABLE.replace(",4,", ",,"), "Line 2, 'successes': the value is missing"),
        (CLEAN_TABLE.replace(",4,", ",0.25,"), "Line 2.*'0.25' is not a whole number"),
        (CLEAN_TABLE.replace(",4,", ",-4,"), "Line 2.*'-4'"),
        (CLEAN_TABLE.replace(",4,", ",40,"), "Line 2 has 40 successes in 14 trials"),
        (CLEAN_TABLE.replace("1250", "1,250"), "Line 4 has 4 cells"),
        (CLEAN_TABLE.replace(",", ";").replace("1250", "1.000"), "thousands or decimals"),
        (CLEAN_TABLE + "East;3;9\n", "Line 5"),
        (CLEAN_TABLE + "Gesamt,316,1284\n", "Line 5 looks like a total"),
        (CLEAN_TABLE + "Subtotal,4,34\n", "Line 5 looks like a total"),
        (CLEAN_TABLE.replace("North", "Region,316,1284\nNorth"), "Line 2 looks like a total"),
        (CLEAN_TABLE.replace("West", "Region,316,1284\nWest"), "Line 4 looks like a total"),
        ("y,n\n1,5\n2,6\n3,11\n4,7\n1,9\n5,16\n", "Line 4 looks like a total"),
        (
            CLEAN_TABLE.replace("North", "South,,\nNorth"),
            "Line 2, 'successes': the value is missing",
        ),
        (CLEAN_TABLE.replace("West", "South\nWest"), "Line 4, 'successes': the value is missing"),
        (CLEAN_TABLE + "Far South,,\n", "Line 5, 'successes': the value is missing"),
        (CLEAN_TABLE.replace("West", "# West"), "Line 4 may be data or a comment"),
        (CLEAN_TABLE.replace(",14", ",14¹"), "Line 2.*'14¹' is not a finite number"),
        (CLEAN_TABLE.replace("North", '"North').replace("West", 'West"'), "Line 2 opens a quote"),
        ("site y n year\nA 4 14 2020\nB 20 2021\n", "Line 3 has 3 cells"),
        ("site,y,n,year\nA,4,14,2020\n0,20,2021\n", "Line 3 has 3 cells"),
        ("events,total,control events,control total\n4,14,9,15\n", "'control events' and 'control"),
        ("y,n,y2,n2\n4,14,9,15\n", "'y2' and 'n2' look like a second pair"),
    ],
)
def test_ambiguous_table_is_refused_with_its_cause(read_table, content, cause):
    with pytest.raises(nk.NestkitError, match=cause):
        read_table(content)


def test_first_row_without_counts_is_not_taken_for_a_header(read_table):
    with pytest.raises(nk.NestkitError, match="Line 2, 'a': 'NA' is not a finite number"):
        read_table("site,a,b\nSouth,NA,NA\nNorth,4,14\n", successes="2", trials="3")


def test_options_resolve_ambiguous_tables(read_table):
    assert read_table("y,n\n3,20\n1,10\n2,10\n", keep_totals=True) == [[3, 1, 2], [20, 10, 10]]
    assert read_table("y;n\n3;1.000\n", decimal=",") == [[3], [1000]]
    assert read_table("y,n,y2,n2\n4,14,9,15\n", successes="y2", trials="n2") == [[9], [15]]


def test_description_names_skipped_rows_and_unused_columns(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("Survey\nsite,successes,events,n\nA,1,2,5\nB,2,3,9\nTotal,3,5,14\n")
    assert read_counts(path).description == (
        "Read 2 groups, with successes from 'successes' and trials from 'n': 3 of 14. Skipped "
        "lines: 1 (Survey), 5 (Total,3,5,14). Unused columns: 'site', 'events'."
    )


@given(
    st.lists(st.tuples(st.integers(0, 10**9), st.integers(0, 10**9)), min_size=1, max_size=2),
    st.sampled_from(",;\t"),
    st.text('ab ,;"\n$', max_size=8),
)
def test_labels_do_not_affect_counts(tmp_path_factory, pairs, delimiter, label):
    path = tmp_path_factory.mktemp("table") / "table.csv"
    with path.open("w", newline="") as file:
        rows = [(label, wins, wins + losses) for wins, losses in pairs]
        csv.writer(file, delimiter=delimiter).writerows([("group", "successes", "trials"), *rows])
    counts = read_counts(path)
    assert list(zip(counts.successes, counts.trials - counts.successes)) == pairs
