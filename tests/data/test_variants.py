"""One table, as people and spreadsheets save it, gives the clean rows or a message that names the cause."""

import unicodedata

import pandas as pd
import pyarrow as pa
import pytest

from refit_components.data.values.spellings import known_spellings
from refit_models.core.errors import InputError

HEADER = ["name", "amount", "day", "flag", "label"]
ROWS = [
    ["Zoë", "1234.5", "2024-01-31", "true", "yes"],
    ["Bob", "-0.25", "2024-02-01", "false", "no"],
    ["Cy", "7", "2024-03-15 22:05:00", "true", "no"],
    ["Di", "", "2024-03-16", "false", "yes"],
    ["Ed", "8.5", "2024-03-17", "true", "yes"],
]
CLEAN = [
    {"name": "Zoë", "amount": 1234.5, "day": "2024-01-31 00:00:00", "flag": "true", "label": "yes"},
    {"name": "Bob", "amount": -0.25, "day": "2024-02-01 00:00:00", "flag": "false", "label": "no"},
    {"name": "Cy", "amount": 7, "day": "2024-03-15 22:05:00", "flag": "true", "label": "no"},
    {"name": "Di", "amount": None, "day": "2024-03-16 00:00:00", "flag": "false", "label": "yes"},
    {"name": "Ed", "amount": 8.5, "day": "2024-03-17 00:00:00", "flag": "true", "label": "yes"},
]


def text(separator=",", end="\n", header=HEADER, cell="{}", **columns):
    rows = [
        [columns[name][i] if name in columns else value for name, value in zip(HEADER, row, strict=True)]
        for i, row in enumerate(ROWS)
    ]
    return "".join(separator.join(map(cell.format, row)) + end for row in ([header] if header else []) + rows)


def dates(pattern):
    return [pd.Timestamp(row[2]).strftime(pattern) for row in ROWS]


SAME = {
    "clean": text(),
    "byte-order mark": "\ufeff" + text(),
    "windows line ends": text(end="\r\n"),
    "old mac line ends": text(end="\r"),
    "no final line end": text().rstrip(),
    "semicolons": text(";"),
    "tabs": text("\t"),
    "bars": text("|"),
    "spaces around cells": text(cell=" {} "),
    "all quoted": text(cell='"{}"'),
    "a space before quotes": text(", ", cell='"{}"'),
    "trailing separator": text(end=",\n"),
    "header in capitals": text(header=["name", "amount", "day", "flag", "LABEL"]),
    "title": "Label report, March\n\n" + text(),
    "padded title": "label,,,,\nExported,2024-04-01,,,\n,,,,\n" + text(),
    "separator line": "sep=;\n" + text(";"),
    "empty rows": text().replace("\nBob", "\n\n  \n,,,,\nBob") + ",,,,\n\n",
    "header again": text().replace("\nBob", f"\n{','.join(HEADER)}\nBob"),
    "index column": "".join(f"{i or ''},{line}\n" for i, line in enumerate(text().splitlines())),
    "decimal commas": text(";", amount=["1234,5", "-0,25", "7", "", "8,5"]),
    "thousands points": text(";", amount=["1.234,5", "-0,25", "7", "", "8,5"]),
    "thousands commas": text(amount=['"1,234.5"', "-0.25", "7", "", "8.5"]),
    "thousands spaces": text(";", amount=["1\xa0234,5", "−0,25", "+7", "n/a", "8,5"]),
    "exponents": text(amount=["1.2345E3", "-2.5e-1", "7.0", "NaN", "8.5"]),
    "currency": text(amount=['"$1,234.50"', "-$0.25", "$7", "", "$ 8.50"]),
    "currency behind": text(";", amount=["1.234,50 €", "-0,25 €", "7\xa0€", "", "8,5€"]),
    "percent": text(amount=["123450%", "-25%", "700%", "", "850 %"]),
    "a row of units": text().replace("\nZoë", "\n,$,,,\nZoë"),
    "units in brackets": text().replace("\nZoë", "\n,[kg],,,\nZoë"),
    "truth in several spellings": text(flag=["true", "false", "1", "0", "true"]),
    "letter case": text(flag=["true", "false", "TRUE", "false", "true"], label=["yes", "no", "no", "yes", "YES"]),
    "day first": text(day=dates("%d/%m/%Y %H:%M")),
    "month first": text(day=dates("%m/%d/%y %I:%M %p")),
    "dots": text(day=dates("%d.%m.%Y %H:%M")),
    "month names": text(day=dates("%d %b %Y %H:%M")),
    "iso with zone": text(day=dates("%Y-%m-%dT%H:%M:%S.000Z")),
}


@pytest.mark.parametrize("variant", SAME)
def test_same_rows(read_whole, variant):
    assert read_whole(SAME[variant]).split("eval") == CLEAN


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (text().encode("utf-16"), {"encoding": "utf-16"}),
        (text().encode("cp1252"), {"encoding": "Windows-1252"}),
        (text(header=None), {"columns": HEADER}),
        ("# a comment\n" + text(";", header=None), {"columns": HEADER}),
        (text(), {"columns": HEADER}),
        (text(header=list("abcde")), {"columns": HEADER, "skip_rows": 1}),
        (text(day=[str(pd.Timestamp(row[2]).value // 10**9) for row in ROWS]), {"types": {"day": "timestamp"}}),
    ],
    ids=["utf-16", "cp1252", "no header", "comment", "header after all", "renamed", "unix time"],
)
def test_same_rows_with_a_key(read_whole, content, options):
    assert read_whole(content, **options).split("eval") == CLEAN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text(";", amount=["1,234", "5", "7", "", "8"]), "line 2: column 'amount' holds '1,234'.*data.decimal"),
        (text(";", amount=["1.629", "850", "7", "", "8"]), "line 2: column 'amount' holds '1.629'.*data.decimal"),
        (text(amount=["$5", "€6", "$7", "", "$8"]), "line 3: column 'amount' holds '€6', whose unit"),
        (text(amount=["5%", "6", "7%", "", "8%"]), "line 3: column 'amount' holds '6', in a column of percentages"),
        (text(day=["01/02/2024"] * 5), "line 2: column 'day' holds '01/02/2024'.*data.day_first"),
        (text(day=["2024-02-30", *dates("%F")[1:]]), "line 2: column 'day' holds '2024-02-30'"),
        (text(amount=["1234.5", "(0.25)", "7", "", "8.5"]), "line 3: column 'amount'.*special notation"),
        (text(amount=["1234.5", "#DIV/0!", "7", "", "8.5"]), "line 3: column 'amount'.*data.missing"),
        (text() + "Total,1249.75,,,\n", "line 7: this looks like a row of totals"),
    ],
    ids=[
        "comma",
        "point",
        "currencies",
        "percent",
        "date order",
        "no such day",
        "brackets",
        "spreadsheet error",
        "totals",
    ],
)
def test_what_is_ambiguous_is_named(read_whole, content, message):
    with pytest.raises(InputError, match=message):
        read_whole(content)


def test_a_file_that_cannot_tell_its_date_order_follows_the_others(write, read):
    found = read(write("a.csv", SAME["day first"]), eval=write("b.csv", text(day=["01/02/2024"] * 5)))
    assert set(found.column("day")) == {"2024-02-01 00:00:00"}


def test_accents_count_as_one_whether_composed_or_separate(write, read):
    first = read(write("a.csv", text()), eval=write("b.csv", text()))
    assert read("a.csv", eval=write("b.csv", unicodedata.normalize("NFD", text())), after=first).split("eval") == CLEAN


def test_an_id_with_and_without_a_point_is_noticed():
    vocabulary = pa.array(["17850.0", "12", "007", "12.0"])
    assert known_spellings(pa.array(["17850", "12", "7", "007.0", None]), vocabulary) == {
        "17850": "17850.0",
        "7": "007",
    }


def test_letter_case_keeps_codes_and_single_letters_apart(read_whole):
    assert read_whole("x,label\n1,a\n2,A\n3,a\n4,b\n").column("label") == list("aAab")
