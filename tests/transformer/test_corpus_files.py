"""Parallel text as TSV and as TMX."""

import pytest

from refit_components.data.files import DataFile
from refit_components.data.formats.choice import open_table
from refit_models.core.errors import InputError

TMX = """<?xml version="1.0" encoding="{encoding}"?>
<!DOCTYPE tmx SYSTEM "tmx14.dtd">
<tmx version="1.4"><header srclang="en-US"/><body>
<tu><note>no text</note><tuv xml:lang="de-DE"><seg>Grüße &amp; mehr</seg></tuv>
  <tuv xml:lang="EN-US"><prop type="x">no text</prop><seg>Greetings &amp; more</seg></tuv></tu>
<tu><tuv lang="en-US"><seg><bpt i="1">&lt;b></bpt>Go<ept i="1">&lt;/b></ept> <ph>{{0}}</ph></seg></tuv></tu>
{more}</body></tmx>
"""
FRENCH = '<tu><tuv xml:lang="fr"><seg>Salut</seg></tuv></tu>'


def rows(path, *known):
    tables = open_table(DataFile(path=str(path)), known).batches()
    return [tuple(row[name] for name in known) for table, _ in tables for row in table.to_pylist()]


@pytest.mark.parametrize(
    ("opening", "closing"),
    [(('"One', "Eins"), ('Two"', "Zwei")), (("One", '"Eins'), ("Two", 'Zwei"')), (('"One', 'Eins"'), ("Two", "Zwei"))],
)
def test_a_quote_that_closes_in_another_cell_is_a_character(opening, closing, tmp_path):
    plain = [(f"line {number}", f"Zeile {number}") for number in range(600)]
    pairs = [*plain[:100], opening, *plain[100:395], closing, *plain[395:]]
    (tmp_path / "pairs.tsv").write_text("en\tde\n" + "".join(f"{en}\t{de}\n" for en, de in pairs))
    assert rows(tmp_path / "pairs.tsv", "en", "de") == pairs


def test_a_quoted_cell_may_still_hold_tabs_and_line_breaks(tmp_path):
    (tmp_path / "pairs.tsv").write_text('en\tde\n"a\tb"\t"c\nd"\n"e\nf"\t"g ""h"""\n')
    assert rows(tmp_path / "pairs.tsv", "en", "de") == [("a\tb", "c\nd"), ("e\nf", 'g "h"')]


@pytest.mark.parametrize(("encoding", "known"), [("utf-8", ("source", "target")), ("utf-16", ("en", "de_DE"))])
def test_tmx_gives_a_column_for_each_language_with_its_markup(encoding, known, tmp_path):
    (tmp_path / "memory.tmx").write_text(TMX.format(encoding=encoding, more=""), encoding)
    assert rows(tmp_path / "memory.tmx", *known) == [("Greetings & more", "Grüße & mehr"), ("<b>Go</b> {0}", None)]


def test_tmx_with_three_languages_needs_two_names_and_a_cut_one_is_refused(tmp_path):
    (path := tmp_path / "memory.tmx").write_text(text := TMX.format(encoding="utf-8", more=FRENCH))
    assert rows(path, "fr", "de") == [(None, "Grüße & mehr"), (None, None), ("Salut", None)]
    with pytest.raises(InputError, match="has the languages en-us, de-de, fr"):
        rows(path, "source", "target")
    path.write_text(text[:-20])
    with pytest.raises(InputError, match=r"cut off or is not TMX.*line 7"):
        rows(path, "en", "de")


def test_tmx_keeps_empty_inline_elements_and_never_guesses_a_region(tmp_path):
    unit = """<tu><tuv xml:lang="en-US"><seg>Send <ph x="1"/><hi>now</hi></seg></tuv>
        <tuv xml:lang="fr-CA"><seg>courriel</seg></tuv><tuv xml:lang="fr-FR"><seg>mail</seg></tuv></tu>"""
    (path := tmp_path / "memory.tmx").write_text(TMX.format(encoding="utf-8", more=unit))
    assert rows(path, "en", "fr-FR")[-1] == ("Send <ph1/>now", "mail")
    with pytest.raises(InputError, match="both fr-ca and fr-fr"):
        rows(path, "en", "fr")
