"""Parses one Pascal VOC annotation file. Coordinates are used as they are written."""

import math
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from ...errors import RecantError
from ...utils.image_io import Size
from .directory_index import build_unknown_file_error
from .source import LabelledBox


class VocDocument:
    """The `file_name`, `size` and `boxes` in the annotation file at `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        root, line_numbers = _parse_xml(path)
        if root.tag != "annotation":
            raise build_unknown_file_error(path, line_numbers[root])
        self.file_name = PureWindowsPath(root.findtext("filename", "").strip()).name
        height, width = (_parse_number(root.findtext(f"size/{tag}")) for tag in ("height", "width"))
        self.size: Size | None = (int(height), int(width)) if height >= 1 and width >= 1 else None
        self.boxes = [self._parse_object(obj, line_numbers) for obj in root.findall("object")]

    def _parse_object(self, obj: Element, line_numbers: dict[Element, int]) -> LabelledBox:
        category, bndbox = obj.findtext("name", "").strip(), obj.find("bndbox")
        if not category or bndbox is None:
            raise RecantError(
                f"{self.path}, line {line_numbers[obj]}: <object> needs a <name> and a <bndbox>."
            )
        location = f"{self.path}, line {line_numbers[bndbox]}"
        texts = [bndbox.findtext(tag) for tag in ("xmin", "ymin", "xmax", "ymax")]
        x0, y0, x1, y1 = map(_parse_number, texts)
        if not (x0 <= x1 and y0 <= y1):  # also true for NaN
            raise RecantError(
                f"{location}: <bndbox> has xmin, ymin, xmax and ymax {texts}. Each must be a "
                "number, with xmin <= xmax and ymin <= ymax."
            )
        is_difficult = obj.findtext("difficult", "").strip().lower() in ("1", "true")
        reason = "marked difficult" if is_difficult else ""
        return LabelledBox(category, (x0, y0, x1, y1), location, ignore_reason=reason)


def _parse_xml(path: Path) -> tuple[Element, dict[Element, int]]:
    """Return the root element, and each element's line number."""
    parser, builder = expat.ParserCreate(), TreeBuilder()
    line_numbers = {}

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        line_numbers[builder.start(tag, attributes)] = parser.CurrentLineNumber

    parser.StartElementHandler, parser.EndElementHandler = start_element, builder.end
    parser.CharacterDataHandler, parser.buffer_text = builder.data, True
    try:
        parser.Parse(path.read_bytes(), True)
    except (expat.ExpatError, ValueError, LookupError) as error:  # or an unsupported encoding
        cause = str(error).partition(": line")[0]
        raise RecantError(f"{path}, line {parser.ErrorLineNumber}: invalid XML: {cause}.") from None
    return builder.close(), line_numbers


def _parse_number(text: str | None) -> float:
    """Return `text` as a finite number, or NaN."""
    try:
        value = float(text or "")
    except ValueError:
        return math.nan
    return value if math.isfinite(value) else math.nan
