"""Parsing untrusted XML into elements that know their line numbers."""

from typing import NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from updatenet.data.export_fields import read_export
from updatenet.data.location import Location
from updatenet.support.errors import UpdateNetError


def read_xml(file: Location) -> tuple[Element, dict[Element, int]]:
    """Return the root element of `file`, and the line on which each element starts.

    Entity declarations are rejected, so nothing is expanded and no other file or URL is read.
    """
    parser, builder, line_numbers = expat.ParserCreate(), TreeBuilder(), {}

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        line_numbers[builder.start(tag, attributes)] = parser.CurrentLineNumber

    def reject_entity(name: str, *_: object) -> NoReturn:
        raise UpdateNetError(
            f"{file}, line {parser.CurrentLineNumber}: declares the XML entity {name!r:.40}, which "
            "is not supported; remove the DOCTYPE or export the file again"
        )

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start_element, builder.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, reject_entity
    try:
        parser.Parse(read_export(file), True)
    except (expat.ExpatError, LookupError, ValueError) as error:  # the last two: the encoding
        cause = expat.ErrorString(parser.ErrorCode) or error
        raise UpdateNetError(
            f"{file}, line {parser.ErrorLineNumber}: invalid XML ({cause}); export it again"
        ) from None
    return builder.close(), line_numbers
