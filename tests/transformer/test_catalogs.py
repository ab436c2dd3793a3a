"""PO and XLIFF files as tables and as forms to fill, and a job from `refit init` to a filled catalog."""

import importlib.util
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

import refit_pipelines
from refit_components.data.files import DataFile
from refit_components.data.formats.choice import open_catalogs
from refit_components.kinds.transformer.config import TranslationConfig
from refit_components.kinds.transformer.glossary import read_glossary
from refit_models.core.errors import InputError
from tests.cli import refit, write_job
from tests.programs import program
from tests.serving.clients import ask, served
from tests.transformer import toy

HEADER = r"""# A comment on the file.
msgid ""
msgstr ""
"Project-Id-Version: shop\n"
"Language: de\n"
"MIME-Version: 1.0\n"
"Content-Type: text/plain; charset=UTF-8\n"
"Content-Transfer-Encoding: 8bit\n"
"Plural-Forms: nplurals=2; plural=(n != 1);\n"
"""
PO = (
    HEADER
    + r"""
#. For the translator.
#: shop/views.py:12
msgid ""
"A long one, "
"wrapped by hand\n"
msgstr "Grüße\n"

#, fuzzy
#| msgid "Older"
msgid "Old"
msgstr "Alt"

#, python-format
msgctxt "basket"
msgid "one %(n)d"
msgid_plural "two %(n)d"
msgstr[0] ""
msgstr[1] ""

# Keep it short.
msgid "six"
msgstr ""

#~ msgid "Gone"
#~ msgstr "Fort"
"""
)
XLIFF_1 = """<?xml version="1.0" encoding="utf-8"?>
<!-- Exported. -->
<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2">
  <file source-language="en" target-language="de-DE" datatype="plaintext" original="a">
    <body>
      <trans-unit id="1">
        <source>Hi &lt;b&gt; <ph id="1">%s</ph></source>
        <target state="final">Grüße &lt;b&gt; <ph id="1">%s</ph></target>
      </trans-unit>
      <trans-unit id="2"><source>Old</source><target state="needs-review-translation">Alt</target></trans-unit>
      <trans-unit id="3">
        <source>one <g id="1" ctype="bold">two <x id="2" equiv-text="{{n}}"/></g> &amp; six</source>
        <note>Keep it short.</note>
      </trans-unit>
      <group translate="no"><trans-unit id="4"><source>Refit</source></trans-unit></group>
    </body>
  </file>
</xliff>
"""
XLIFF_2 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en" trgLang="de">\r
 <file id="f"><unit id="1">\r
  <segment state="final"><source>Hi</source><target>Grüße</target></segment>\r
  <segment state="initial"><source>Old</source><target>Alt</target></segment>\r
  <segment><source>one <pc id="1">two <ph id="2"/></pc></source><target/></segment>\r
 </unit></file>\r
</xliff>"""


def opened(folder, name, text, encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return open_catalogs([DataFile(path=(path := str(folder / name)))])[path]


def filled(catalog, translate):
    return catalog.filled([None if one.target else translate(one.source) for one in catalog.messages])[0].decode()


def german(source):
    return source.replace("one", "Eins").replace("two", "zwei").replace("six", "sechs")


@pytest.mark.parametrize(
    ("name", "text", "approved"),
    [
        ("a.po", PO, ("A long one, wrapped by hand\n", "Grüße\n")),
        ("a.PO", "\ufeff" + PO.replace("\n", "\r\n"), ("A long one, wrapped by hand\n", "Grüße\n")),
        ("a.xlf", XLIFF_1, ('Hi <b> <ph id="1"/>', 'Grüße <b> <ph id="1"/>')),
        ("a.xliff", XLIFF_2, ("Hi", "Grüße")),
    ],
)
def test_only_approved_entries_are_rows_and_filling_nothing_changes_no_byte(tmp_path, name, text, approved):
    catalog = opened(tmp_path, name, text)
    ((table, _),) = catalog.batches()
    assert [tuple(row.values()) for row in table.to_pylist()] == [approved]
    assert catalog.languages[1][:2] == "de" and filled(catalog, lambda _: None) == text


def test_a_filled_po_differs_only_in_its_empty_entries(tmp_path):
    expected = PO.replace("#, python-format", "#, fuzzy, python-format").replace('[0] ""', '[0] "Eins %(n)d"')
    expected = expected.replace('[1] ""', '[1] "zwei %(n)d"')
    expected = expected.replace('msgid "six"\nmsgstr ""', '#, fuzzy\nmsgid "six"\nmsgstr "sechs"')
    assert filled(opened(tmp_path, "a.po", PO), german) == expected
    assert filled(opened(tmp_path, "a.po", PO), lambda source: german(source) if "two" in source else None) == PO


@pytest.mark.parametrize(
    ("rule", "singular", "expected"),
    [
        ("nplurals=1; plural=0;", "%d file", ["%d files"]),
        ("nplurals=2; plural=n>1;", "A file", ["A file", "%d files"]),
        ("nplurals=3; plural=n==0 ? 0 : n==1 ? 1 : 2;", "A file", ["%d files", "A file", "%d files"]),
        ("nplurals=2; plural=n%10!=1 || n%100==11;", "A file", ["%d files", "%d files"]),  # 21 takes the first form
    ],
)
def test_each_plural_form_is_translated_from_the_text_that_suits_its_counts(tmp_path, rule, singular, expected):
    entry = f'\nmsgid "{singular}"\nmsgid_plural "%d files"\nmsgstr[0] ""\n'
    catalog = opened(tmp_path, "a.po", HEADER.replace("nplurals=2; plural=(n != 1);", rule) + entry)
    assert [one.source for one in catalog.messages] == expected


def test_a_filled_xliff_has_the_sources_own_elements_and_asks_for_review(tmp_path):
    target = """<target state="needs-review-translation" state-qualifier="mt-suggestion">Eins <g id="1" ctype="bold">"""
    target += """zwei <x id="2" equiv-text="{{n}}"/></g> &amp; sechs</target>\n        <note>"""
    assert filled(opened(tmp_path, "a.xlf", XLIFF_1), german) == XLIFF_1.replace("<note>", target)
    expected = XLIFF_2.replace("<segment>", '<segment state="initial">')
    expected = expected.replace("<target/>", '<target>Eins <pc id="1">zwei <ph id="2"/></pc></target>')
    assert filled(opened(tmp_path, "a.xlf", XLIFF_2), german) == expected
    for broken in ("Eins", '</pc><pc id="1"><ph id="2"/>', '<pc id="1"><ph id="9"/></pc>'):
        assert filled(opened(tmp_path, "a.xlf", XLIFF_2), lambda _, broken=broken: broken) == XLIFF_2


ENTITY = '<!DOCTYPE xliff [<!ENTITY e SYSTEM "secret.txt">]>\n<xliff version="2.0">\n<segment><source>&e;</source>'


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.po", PO.replace('msgstr "Alt"', "msgstr Alt"), "line 2[01]:"),
        ("a.po", PO[: PO.index('msgstr "Alt"')], "line 20: this entry has no msgstr"),
        ("a.po", PO.replace("ü", "\udcfc"), "line 16: this is not text"),
        ("a.po", PO.replace("!=", "!!"), "line 9: Plural-Forms"),
        ("a.po", "source,target\na,b\n", "line 1:"),
        ("a.xlf", XLIFF_1.replace("</note>", ""), "line 14: this is not XML"),
        ("a.xlf", ENTITY + "</segment></xliff>", "line 3: Refit does not expand entities"),
        ("a.xlf", "<html/>", "line 1: <html> is not XLIFF"),
    ],
)
def test_a_malformed_catalog_is_refused_with_its_line(tmp_path, name, text, message):
    (tmp_path / name).write_bytes(text.encode(errors="surrogateescape"))
    with pytest.raises(InputError, match=message):
        open_catalogs([DataFile(path=str(tmp_path / name))])


def test_a_glossary_is_read_as_people_save_it_and_a_contradiction_is_refused(tmp_path):
    config = TranslationConfig(glossary=str(path := tmp_path / "terms.csv"))
    for text in (
        "source,target\ncart,Korb\nRefit,\n",
        "\ufeffEnglish;Deutsch;note\r\n cart ;Korb;x\r\n;;\r\nRefit;;\r\n",
    ):
        path.write_bytes(text.encode())
        assert read_glossary(config) == {"cart": "Korb", "Refit": ""}
    for row, message in (("cart,Wagen", "'cart' is both"), ("file,Datei %s", "a term and its translation must")):
        path.write_text(f"source,target\ncart,Korb\n{row}\n")
        with pytest.raises(InputError, match=f"line 3: {message}"):
            read_glossary(config)


def test_init_writes_a_job_with_a_pretrained_model_and_refuses_a_mix_of_languages(tmp_path):
    (tmp_path / "django.po").write_bytes(PO.encode())
    refit("init", tmp_path / "django.po", "--output", tmp_path / "job.yaml")
    model = yaml.safe_load((tmp_path / "job.yaml").read_text())["model"]
    assert (model["pretrained"], model["prefix"]) == ("google-t5/t5-small", "translate English to German:")
    (tmp_path / "fr.po").write_bytes(PO.replace("Language: de", "Language: fr").encode())
    assert "in 'fr'" in " ".join(
        refit("init", tmp_path / "*.po", "--output", tmp_path / "b.yaml", code=2).stderr.split()
    )


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("catalogs")
    pairs = dict(zip(*toy.sentences(1200, seed=0), strict=True))
    pairs |= {source.replace(" ", " %s ", 1): target.replace(" ", " %s ", 1) for source, target in pairs.items()}
    pairs |= {f"one {number} six": f"As approved {number}" for number in range(20)}
    entries = (f'\nmsgid "{source}"\nmsgstr "{target}"\n' for source, target in pairs.items())
    (folder / "de.po").write_bytes((HEADER + "".join(entries)).encode())
    (folder / "terms.csv").write_text("source,target\ncart,Korb\nRefit,\n")
    model = {"kind": "transformer", **toy.SMALL, "steps": 300, "glossary": "terms.csv"}
    job = write_job(folder, data={"train": "de.po"}, model=model, gate={"glossary": {"min": 0.9}})
    record = refit("run", job, "--json").json
    return SimpleNamespace(folder=folder, job=job, record=record, model=refit_pipelines.load(job))


@pytest.mark.pipeline
@pytest.mark.slow
class TestAJob:
    def test_what_people_approved_wins_but_does_not_count_for_the_gate(self, shop):
        answers = shop.model.predict([{"source": f"one {number} six"} for number in range(20)])
        assert answers == [{"translation": f"As approved {number}", "lost": ""} for number in range(20)]
        assert 50 < shop.record["metrics"]["bleu"] < 100 and shop.record["metrics"]["glossary"] == 1

    def test_predict_fills_a_catalog_that_msgfmt_accepts(self, shop):
        source, target = shop.folder / "new.po", shop.folder / "filled.po"
        source.write_bytes(
            (PO + '\n#, c-format\nmsgid "two cart %s\\n"\nmsgstr ""\n\nmsgid "one 987"\nmsgstr ""\n').encode()
        )
        # In a process of its own, in which nothing has loaded the tokenizer's ops yet.
        command = [Path(sys.executable).with_name("refit"), "predict", shop.job, "--input", source, "--output", target]
        said = " ".join(subprocess.run(command, capture_output=True, text=True).stderr.split())
        assert "Filled 4 of 5" in said and "such as 'one 987'" in said
        subprocess.run(
            [program("msgfmt", remedy="install gettext"), "--check", "--use-fuzzy", "-o", "/dev/null", target],
            check=True,
        )
        assert 'zwei Korb %s\\n"' in (before := target.read_text("utf-8"))
        for text, message in ((PO[:-5] + "\nmsgid", "line"), (PO.replace("Language: de", "Language: fr"), "'fr'")):
            source.write_bytes(text.encode())
            assert message in refit("predict", shop.job, "--input", source, "--output", target, code=2).stderr
            assert target.read_text("utf-8") == before

    def test_the_saved_model_the_server_and_ctranslate2_answer_alike(self, shop):
        lines = [*toy.messages(60, seed=1), "one 3 six", "one 987", "https://a.com", "🎉", "one two " * 12]
        rows = [{"source": line} for line in lines]
        expected = shop.model.predict(rows)
        for line, answer in zip(lines, expected, strict=True):
            toy.assert_whole(line, answer["translation"])
        assert [answer["lost"] for answer in expected[-5:]] == ["", "987", "", "", ""]
        with served(shop.job) as client:
            assert ask(client, rows)["answers"] == expected
        refit("export", shop.job, "--format", "ctranslate2", "--output", shop.folder / "ct2")
        spec = importlib.util.spec_from_file_location("exported", shop.folder / "ct2/translate.py")
        spec.loader.exec_module(exported := importlib.util.module_from_spec(spec))
        found = [answer._asdict() for answer in exported.Translator().answers(lines)]
        assert found[-5:] == expected[-5:]
        assert sum(ours == theirs for ours, theirs in zip(expected, found, strict=True)) >= 60  # beams can tie
