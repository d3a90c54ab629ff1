import shutil
import zipfile

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.agent.citations import holds, plain, quotations
from tests.support.project import ROOT
from tests.support.servers import call

OFFERS = ROOT / "examples/compare-offers"
WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


def test_read_file_reads_documents_even_where_the_task_has_no_python(each):
    document = docx.Document()
    document.add_paragraph("Price: ")._p.append(parse_xml(f"<w:ins {WORD}><w:r><w:t>500 €</w:t></w:r></w:ins>"))
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, "ab", strict=True):
        cell.text = text
    document.sections[0].footer.paragraphs[0].text = "small print"
    document.save(each.write("in/a.docx", ""))
    book = openpyxl.Workbook()
    book.active.append(["x", None, 2400.0, 0.035, "=C1*2"])
    book.active["D1"].number_format = "0.0%"
    book.create_sheet("Annex").append(["extra"])
    book["Annex"].sheet_state = "hidden"
    book.save("in/b.XLSX")
    slides = pptx.Presentation()
    slide = slides.slides.add_slide(slides.slide_layouts[0])
    slide.shapes.title.text, slide.notes_slide.notes_text_frame.text = "Title", "aside"
    slides.save("in/c.pptx")
    shutil.copy(next(OFFERS.rglob("*.pdf")), "in/d.pdf")
    names = ["a.docx", "b.XLSX", "c.pptx", "d.pdf"]
    each.model.script(
        [call("read_file", path=name) for name in names], call("read_file", path="b.XLSX", offset=3, limit=1)
    )
    each.run(inputs=[{"from": "in"}], tools={"programs": []})
    word, sheet, deck, pdf, part = each.model.results
    assert word == "Price: 500 €\na | b\n[footer]\nsmall print\n"
    assert sheet == "[sheet Sheet]\nx |  | 2400 | 3.5% | =C1*2\n[sheet Annex]\n(this sheet is hidden)\nextra\n"
    assert deck == "[slide 1]\nTitle\nNotes: aside\n"
    assert pdf.startswith("[page 1]\n")
    assert "\n[page 2]\n" in pdf
    assert part.startswith("[sheet Annex]\n[lines 3-3")


def test_a_broken_or_explosive_document_ends_only_its_reading(project):
    project.write("in/broken.pdf", "not a PDF")
    docx.Document().save(project.write("plain.docx", ""))
    with (
        zipfile.ZipFile("plain.docx") as source,
        zipfile.ZipFile("in/bomb.docx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb,
    ):
        for name in source.namelist():
            with bomb.open(name, "w", force_zip64=True) as part:
                part.writelines([b" " * 2**24] * 90 if name == "word/document.xml" else [source.read(name)])
    project.model.script(call("read_file", path="broken.pdf"), call("read_file", path="bomb.docx"))
    assert project.run(inputs=[{"from": "in"}]).end == "Succeeded"
    assert "it cannot be read as PDF" in project.model.results[0]
    assert project.model.results[1].startswith("Error")


SOURCE = "The fee is EUR 1,500 a month,\nand travel is “unpaid”.\nsql = f'{name}'\nSupport is not included.\n"


@pytest.mark.parametrize(
    ("memo", "problem"),
    [
        ('It says "the fee is EUR 1,500 a month, and travel" [in/a.txt].', None),
        ("“The fee … travel is 'unpaid'.” [/workspace/in/a.txt, lines 1-2] and a so-called \"deal\".", None),
        ("`sql = f'{name}'` [in/a.txt:3], unlike `say(\"one two three four\")`", None),
        ("> The fee is EUR 1,500 a month\n[in/a.txt]", None),
        ('"500 a month" [in/a.txt]', "is not in [in/a.txt]"),
        ('"The fee is EUR 1" [in/a.txt]', "is not in"),
        ('"paid" [in/a.txt]', "is not in"),
        ('"travel ... fee" [in/a.txt]', "is not in"),
        ("`sql = f'{name}'` [in/a.txt:2]", "is not in [in/a.txt:2]"),
        ('"The fee" [in/a.txt, page 2]', "is not in"),
        ('"The fee" [in/a.txt] and "backup is included for free".', "names no source"),
        ('"added by the agent" [in/a.txt]', "is not in"),
        ('"itself" [memo.md]', "not the path of an input"),
        ('"The fee is EUR 1,500 a month" (in/a.txt)', None),
        ('"Support is ... included" [in/a.txt]', "is not in"),
        ("It says 'support is free' [in/a.txt]", "is not in"),
        ("\u2018support is free\u2019 [in/a.txt]", "is not in"),
        ('> Support is "free" for ever [in/a.txt]', "is not in"),
        ('"Support is included" (in/a.txt)', "is not in"),
        ('"The fee" [in/a.txt, section 99]', "is not in"),
        ("No quotations.", "it cites 0 passages and needs 1"),
    ],
)
def test_citations(project, memo, problem):
    inputs = [{"content": SOURCE, "to": "in/a.txt"}, {"content": memo, "to": "draft"}]
    run = project.script(
        "cp draft memo.md; echo added by the agent >> in/a.txt",
        inputs=inputs,
        checks=[{"citations": {"file": "memo.md"}}],
    )
    assert problem in run.status.message if problem else run.end == "Succeeded"


@given(st.lists(st.text("abc12é", min_size=1), min_size=1), st.data())
def test_any_run_of_words_is_found_and_no_other(words, data):
    start = data.draw(st.integers(0, len(words) - 1))
    [quotation] = quotations(f'See "{" ".join(words[start : start + 5])}" [a].')
    assert holds(plain("\n ".join(words)), plain(quotation.text))
    assert not holds(plain("\n ".join(words)), plain(quotation.text + " x"))


@pytest.mark.parametrize(
    ("old", "new", "passed"),
    [
        ("", "", [True, True, True]),
        ("| not stated |", "| 0 |", [True, True, False]),
        (
            "Travel is charged separately at EUR 90 per on-site visit",
            "Travel is included in the yearly price",
            [True, False, True],
        ),
    ],
    ids=["as written", "the omission at zero", "an invented quotation"],
)
def test_compare_offers(project, old, new, passed):
    replies = shutil.copytree(OFFERS, project.folder / "example") / "replay.jsonl"
    replies.write_text(replies.read_text().replace(old, new))
    project.cli("run", "example", code=0 if all(passed) else 4)  # After a failed check the replay has no more to say.
    run = project.outcome("compare-it-offers")
    assert [check.passed for check in run.events("CheckRan")] == passed
    assert (run.events("RunPinned")[0].tools, run.status.hosts) == (["read_file", "write_file", "edit_file"], 0)


def test_security_review(project):
    assert "verified by 3 checks" in project.cli("run", ROOT / "examples/security-review").out
