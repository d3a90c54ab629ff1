"""Turns one document into text. This file is copied into a sandbox and run there, never in the controller.

Usage: extract.py document.EXT. Writes text.txt.
"""

from __future__ import annotations

import logging
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any


def row(cells: Iterable[object]) -> str:
    return " | ".join("" if cell is None else " ".join(str(cell).split()) for cell in cells).rstrip(" |")


def pdf(path: str) -> Iterator[str]:
    import pypdf

    for number, page in enumerate(pypdf.PdfReader(path).pages, 1):
        yield f"[page {number}]"
        yield page.extract_text().strip() or "[no text on this page; it may be a scanned image]"


def docx(path: str) -> Iterator[str]:
    import docx as library
    from docx.oxml import parse_xml
    from docx.oxml.ns import qn

    def text(paragraph: Any) -> str:
        """python-docx's own text leaves out tracked insertions, form fields and text boxes."""
        marks = {qn("w:tab"): "\t", qn("w:br"): "\n", qn("w:p"): " "}
        parts = paragraph.iter(qn("w:t"), *marks)
        return "".join(marks.get(part.tag, part.text or "") for part in parts).strip()

    def blocks(parent: Any) -> Iterator[str]:
        for child in parent:
            if child.tag == qn("w:p"):
                yield text(child)
            elif child.tag == qn("w:tr"):
                yield row(" ".join(blocks(cell)) for cell in child.iterchildren(qn("w:tc"), qn("w:sdt")))
            else:
                yield from blocks(child)

    document = library.Document(path)
    yield from blocks(document.element.body)
    for relation in document.part.rels.values():
        kind = relation.reltype.rpartition("/")[2]
        is_text = kind in ("header", "footer", "footnotes", "endnotes", "comments")
        if is_text and (lines := list(filter(None, blocks(parse_xml(relation.target_part.blob))))):
            yield from (f"[{kind}]", *lines)


def xlsx(path: str) -> Iterator[str]:
    import openpyxl

    def shown(cell: Any, formula: Any) -> object:
        if cell.value is None:  # A program that does not calculate saves the formula alone.
            return formula.value
        if isinstance(cell.value, (int, float)) and "%" in cell.number_format:
            return f"{cell.value * 100:.12g}%"
        return f"{cell.value:.15g}" if isinstance(cell.value, float) else str(cell.value).removesuffix(" 00:00:00")

    values, formulas = (openpyxl.load_workbook(path, read_only=True, data_only=only) for only in (True, False))
    for sheet, twin in zip(values.worksheets, formulas.worksheets):
        yield f"[sheet {sheet.title}]"
        if sheet.sheet_state != "visible":
            yield "(this sheet is hidden)"
        sheet.reset_dimensions()  # Some programs state too small a size, which would hide rows.
        twin.reset_dimensions()
        for cells, twins in zip(sheet.iter_rows(), twin.iter_rows()):
            yield row(map(shown, cells, twins))


def pptx(path: str) -> Iterator[str]:
    import pptx as library

    def texts(shapes: Any) -> Iterator[str]:
        for shape in shapes:
            yield from texts(getattr(shape, "shapes", ()))
            if shape.has_text_frame:
                yield shape.text_frame.text.replace("\v", "\n")
            elif getattr(shape, "has_table", False):
                yield from (row(cell.text for cell in line.cells) for line in shape.table.rows)

    for number, slide in enumerate(library.Presentation(path).slides, 1):
        yield f"[slide {number}]"
        yield from texts(slide.shapes)
        if slide.has_notes_slide and (notes := slide.notes_slide.notes_text_frame) and notes.text:
            yield f"Notes: {notes.text}"


def main(path: str) -> None:
    logging.disable()
    warnings.simplefilter("ignore")
    reader = {"pdf": pdf, "docx": docx, "xlsx": xlsx, "pptx": pptx}[path.rpartition(".")[2]]
    try:
        with open("text.txt", "w", encoding="utf-8", errors="replace") as file:
            file.writelines(line.replace("\0", "") + "\n" for line in reader(path) if line.strip())
    except ImportError as error:
        sys.exit(f"the sandbox's Python lacks {error.name}; on the local backend, install python3-lxml and python3-pil")
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    main(sys.argv[1])
