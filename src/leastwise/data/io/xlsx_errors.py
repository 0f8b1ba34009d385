"""Finds the error cells of an xlsx sheet, such as #DIV/0!, which fastexcel returns as null."""

import io
import re
import zipfile
from functools import reduce
from xml.etree import ElementTree

_WORKBOOK_PATH, _RELATIONSHIPS_PATH = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_ERROR_CELL_PATTERN = re.compile(
    rb'<(?:\w+:)?c(?=[^>]* t="e")[^>]* r="([A-Z]+)(\d+)"[^>]*(?<!/)>.*?<(?:\w+:)?v>(#[^<]*)<', re.S
)


def find_error_cells(content: bytes, sheet_name: str) -> dict[int, dict[int, str]]:
    """Return {column index: {row index: error text}}, where cell A1 has the indices (0, 0)."""
    if not content.startswith(b"PK"):
        return {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if not {_WORKBOOK_PATH, _RELATIONSHIPS_PATH} <= set(archive.namelist()):
            return {}
        workbook = ElementTree.fromstring(archive.read(_WORKBOOK_PATH))
        relationships = ElementTree.fromstring(archive.read(_RELATIONSHIPS_PATH))
        sheet = next(element for element in workbook.iterfind(".//{*}sheet") if element.get("name") == sheet_name)
        relationship_id = next(value for key, value in sheet.items() if key.endswith("}id"))
        target = next(element.attrib["Target"] for element in relationships if element.get("Id") == relationship_id)
        sheet_xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    if b' t="e"' not in sheet_xml:
        return {}
    errors: dict[int, dict[int, str]] = {}
    for column_letters, row_number, text in _ERROR_CELL_PATTERN.findall(sheet_xml):
        column_index = reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, column_letters, 0) - 1
        errors.setdefault(column_index, {})[int(row_number) - 1] = text.decode()
    return errors
