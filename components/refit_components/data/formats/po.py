"""Reads and fills gettext's PO files, through translate-toolkit."""

from __future__ import annotations

import codecs
import gettext
import re
from collections.abc import Sequence
from typing import Any

from refit_components.data.formats.messages import Catalog, Message, language_code

_WITHOUT_MSGSTR = re.compile(rb'(?m)^msgid(?:_plural)? .*$(?:\s+".*$)*\s*(?:\Z|^(?:#|msgid |msgctxt))')


class PoFile(Catalog):
    """A PO or POT file. A fuzzy entry is not approved, and an obsolete one is no message."""

    def _parse(self, contents: bytes) -> None:
        from translate.storage import pypo

        self._mark = codecs.BOM_UTF8 * contents.startswith(codecs.BOM_UTF8)
        self._line_end = b"\r\n" if b"\r\n" in contents else b"\n"  # the library mixes them in its output
        contents = contents.removeprefix(self._mark).replace(b"\r\n", b"\n")
        try:
            self._store = pypo.pofile.parsestring(contents)
        except UnicodeError as error:
            line = contents.count(b"\n", 0, max(contents.find(getattr(error, "object", b"")), 0)) + 1
            raise self._fault(line, "this is not text in the header's charset") from None
        except LookupError as error:
            raise self._fault(1, f"the header names an {error}") from None
        except ValueError as error:
            place = re.search(r"on line (\d+)", str(error))
            raise self._fault(int(place[1]) if place else 1, "this is not PO") from None
        # The library takes an entry that has comments and no msgstr, as at the end of a file that is cut off.
        if unfinished := _WITHOUT_MSGSTR.search(contents):
            raise self._fault(contents.count(b"\n", 0, unfinished.start()) + 1, "this entry has no msgstr")
        header = self._store.parseheader()
        self.languages = language_code(header.get("X-Source-Language")), language_code(header.get("Language"))
        self._entries = [unit for unit in self._store.unit_iter() if unit.source]
        try:
            self._forms = _PluralForms(header.get("Plural-Forms", ""))
        except (ValueError, ArithmeticError):
            line = contents.count(b"\n", 0, contents.find(b"Plural-Forms")) + 1
            raise self._fault(line, "Plural-Forms has no valid expression") from None
        self._by_entry = [self._messages_of(unit) for unit in self._entries]
        self.messages = [message for own in self._by_entry for message in own]

    def _messages_of(self, unit: Any) -> list[Message]:
        if not unit.hasplural():
            return [Message(str(unit.source), str(unit.target), not unit.isfuzzy())]
        targets = [str(one) for one in unit.target.strings]
        singular, plural = map(str, unit.source.strings)
        sources = self._forms.sources(singular, plural, len(targets))
        targets += [""] * (len(sources) - len(targets))
        return [Message(*pair, not unit.isfuzzy()) for pair in zip(sources, targets, strict=False)]

    def filled(self, translations: Sequence[str | None]) -> tuple[bytes, int]:
        given, count = iter(translations), 0
        for unit, messages in zip(self._entries, self._by_entry, strict=True):
            new = [next(given) for _ in messages]
            targets = [one or message.target for one, message in zip(new, messages, strict=True)]
            if any(new) and all(targets):  # a plural is filled in all its forms, or in none
                unit.target = targets if unit.hasplural() else targets[0]
                unit.markfuzzy()
                count += sum(map(bool, new))
        return self._mark + bytes(self._store).replace(b"\n", self._line_end), count


class _PluralForms:
    """Which counts each of a language's plural forms is for, from the header. A template's are those of English."""

    def __init__(self, header: str) -> None:
        self._form_of, self._count = gettext.c2py("n != 1"), 0
        if stated := re.search(r"nplurals\s*=\s*([1-9]\d?)\s*;\s*plural\s*=([^;]+)", header):
            form_of = gettext.c2py(stated[2].strip())
            self._form_of, self._count = [form_of(count) for count in range(200)].__getitem__, int(stated[1])

    def sources(self, singular: str, plural: str, forms: int) -> list[str]:
        """Returns the text to translate for each form.

        The form for 1 takes the singular, unless it is for other counts too and the singular does not say the count.
        """
        one = self._form_of(1)
        others = [count for count in range(2, 200) if self._form_of(count) == one]
        takes_singular = not others or (2 not in others and bool(re.search("[%{]", singular)))
        return [singular if form == one and takes_singular else plural for form in range(max(self._count, forms))]
