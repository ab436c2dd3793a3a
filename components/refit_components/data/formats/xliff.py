"""Reads and fills XLIFF 1.2 and 2, through lxml, so that inline elements and the file's layout stay as they are.

A text has its inline elements as tags that hold only their ids, such as <g id="1">…</g> and <ph id="2"/>. A
translation gets a copy of the source's element for each.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Iterator, Sequence
from typing import Any

from refit_components.data.formats.messages import Catalog, Message, language_code

_HOLD_TEXT = {"g", "pc", "mrk"}  # the other inline elements hold the original's code, or nothing
_UNAPPROVED = re.compile("new|initial|needs-.*")
_AROUND_THE_ROOT = re.compile(rb"(?s)(.*?)<(?:\w+:)?xliff\b.*</(?:\w+:)?xliff\s*>(.*)")


class XliffFile(Catalog):
    """An XLIFF file. A message is a `trans-unit` of version 1.2, or a `segment` of version 2."""

    def _parse(self, contents: bytes) -> None:
        from lxml import etree

        parser = etree.XMLParser(resolve_entities=False, load_dtd=False, no_network=True, strip_cdata=False)
        try:
            self._contents, self._root = contents, etree.fromstring(contents, parser)
        except etree.XMLSyntaxError as error:
            raise self._fault(error.lineno or 1, f"this is not XML ({error.msg})") from None
        if _name(self._root) != "xliff":
            raise self._fault(self._root.sourceline, f"<{_name(self._root)}> is not XLIFF")
        for entity in self._root.iter(etree.Entity):
            raise self._fault(entity.getparent().sourceline, f"Refit does not expand entities such as {entity.text}")
        self._is_2 = self._root.get("version", "").startswith("2")
        holders = [self._root] if self._is_2 else self._root.findall("{*}file")
        keys = ("srcLang", "trgLang") if self._is_2 else ("source-language", "target-language")
        source, target = (next(filter(None, (language_code(one.get(key)) for one in holders)), "") for key in keys)
        for other in holders:
            if (own := language_code(other.get(keys[1]))) and own[:2] != target[:2]:
                raise self._fault(other.sourceline, f"this <file> is in {own!r}, and an earlier one in {target!r}")
        self.languages = source, target
        self._units = [one for one in self._root.iter("{*}segment" if self._is_2 else "{*}trans-unit") if _is_open(one)]
        self.messages = list(map(self._message, self._units))

    def _message(self, unit: Any) -> Message:
        source, target = unit.find("{*}source"), unit.find("{*}target")
        if source is None:
            raise self._fault(unit.sourceline, f"this <{_name(unit)}> has no <source>")
        if target is None:
            return Message(_text(source), "", False)
        state = (unit if self._is_2 else target).get("state", "")
        is_approved = unit.get("approved") == "yes" or not (_UNAPPROVED.fullmatch(state) or unit.get("approved"))
        return Message(_text(source), _text(target), is_approved)

    def filled(self, translations: Sequence[str | None]) -> tuple[bytes, int]:
        from lxml import etree

        count = sum(self._fill(unit, text) for unit, text in zip(self._units, translations, strict=True) if text)
        tree, contents = self._root.getroottree(), self._contents
        if not (around := _AROUND_THE_ROOT.match(contents)):  # as in UTF-16
            return etree.tostring(tree, encoding=tree.docinfo.encoding), count
        # lxml keeps neither the line ends, nor the layout of what stands around the root.
        body = etree.tostring(self._root, encoding=tree.docinfo.encoding, xml_declaration=False)
        return around[1] + (body.replace(b"\n", b"\r\n") if b"\r\n" in contents else body) + around[2], count

    def _fill(self, unit: Any, text: str) -> bool:
        """Writes a unit's target, unless the text's tags are not the source's."""
        source, old = unit.find("{*}source"), unit.find("{*}target")
        target = unit.makeelement(source.tag.removesuffix("source") + "target", {} if old is None else old.attrib)
        if not _build(target, text, source):
            return False
        if old is None:
            before = (unit.findall("{*}seg-source") or [source])[0]
            target.tail, before.tail = before.tail, unit.text
            before.addnext(target)
        else:
            target.tail = old.tail
            unit.replace(old, target)
        if self._is_2:
            unit.set("state", "initial")
            unit.attrib.pop("subState", None)
        else:
            target.attrib.update({"state": "needs-review-translation", "state-qualifier": "mt-suggestion"})
            unit.attrib.pop("approved", None)
        return True


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]


def _is_open(unit: Any) -> bool:
    """Whether a unit is to be translated: the nearest `translate` above it does not say no."""
    return next(filter(None, (one.get("translate") for one in (unit, *unit.iterancestors()))), "yes") != "no"


def _parts(element: Any) -> Iterator[str | tuple[str, Any]]:
    """Yields an element's content: texts, and tags. An opening or empty tag has its element, and a closing one None."""
    yield element.text or ""
    for child in element:
        if not isinstance(child.tag, str):  # a comment
            yield child.tail or ""
            continue
        name, number = _name(child), re.sub('[<>"]', "", child.get("id") or child.get("startRef") or "")
        if child.get("mtype") == "seg":  # it marks a sentence, which the source need not
            yield from _parts(child)
        elif name in _HOLD_TEXT and child.get("translate") != "no" and child.get("mtype") != "protected":
            yield from ((f'<{name} id="{number}">', child), *_parts(child), (f"</{name}>", None))
        else:
            yield f'<{name} id="{number}"/>', child
        yield child.tail or ""


def _text(element: Any) -> str:
    return "".join(part if isinstance(part, str) else part[0] for part in _parts(element))


def _build(target: Any, text: str, source: Any) -> bool:
    """Fills `target` with a text whose tags are those of `source`, and says whether they were, and well nested."""
    unused, open_elements = [part for part in _parts(source) if not isinstance(part, str)], [target]
    names = "g|pc|mrk|x|bx|ex|ph|bpt|ept|it|sc|ec|sm|em|cp"
    for place, part in enumerate(re.split(f'(<(?:{names}) id="[^"]*"/?>|</(?:g|pc|mrk)>)', text)):
        parent = open_elements[-1]
        if place % 2 == 0:
            setattr(*((parent[-1], "tail") if len(parent) else (parent, "text")), part or None)
            continue
        if not (found := next((one for one in unused if one[0] == part), None)):
            return False
        unused.remove(found)
        if found[1] is None:
            if part != f"</{_name(open_elements.pop())}>":
                return False
        elif part.endswith("/>"):
            parent.append(copy.deepcopy(found[1]))
        else:
            parent.append(parent.makeelement(found[1].tag, found[1].attrib))
            open_elements.append(parent[-1])
    return not unused
