"""A made-up company's documents in six formats, and a model that answers questions by reading them."""

import random
import re

_SUBJECTS = ["boiler", "ferry", "ledger", "orchard", "printer", "tunnel", "warehouse", "antenna"]
_VERBS = ["inspects", "paints", "orders", "measures", "repairs", "insures"]
_FACT = re.compile(r"The (\w+) at (\w+) has the serial (\w+)")


def places(count):
    rng = random.Random("places")
    names = ("".join(rng.choice("bdklmnrstv") + rng.choice("aeiou") for _ in range(4)).title() for _ in range(count))
    return list(dict.fromkeys(names))


def facts(count):
    """Each one's question, its answer, and a paragraph that holds it."""
    rng, made = random.Random("facts"), []
    for number, place in enumerate(places(count)):
        subject, serial = _SUBJECTS[number % len(_SUBJECTS)], f"SN{rng.randrange(10**6, 10**7)}"
        filler = [f"On day {rng.randrange(400)} the crew {rng.choice(_VERBS)} the {subject}." for _ in range(6)]
        paragraph = " ".join([*filler[:3], f"The {subject} at {place} has the serial {serial}.", *filler[3:]])
        made.append((f"Which serial does the {subject} at {place} have?", serial, paragraph))
    return made


def reading(prompt):
    context, _, question = prompt.rpartition("Question: ")
    found = (serial for _, place, serial in _FACT.findall(context.replace("\n", " ")) if f" {place} " in question)
    return f"It is {next(found, 'not known')}."


def write_pdf(path, paragraphs):
    """With no paragraphs, it is a page with a picture and no text."""
    import matplotlib
    from matplotlib.backends.backend_pdf import PdfPages
    from matplotlib.figure import Figure

    with matplotlib.rc_context({"pdf.fonttype": 42}), PdfPages(path) as pages:
        figure = Figure(figsize=(30, 1 + len(paragraphs) / 3))
        figure.text(0.01, 0.01, "\n\n".join(paragraphs), fontsize=8)
        pages.savefig(figure)


def write_pages(path, pages):
    """Each page is a list of columns, and each column a list of lines."""
    objects = ["<< /Type /Catalog /Pages 2 0 R >>", "", "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>"]
    for columns in pages:
        lines = (
            f"BT /F1 10 Tf {40 + 280 * place} {750 - 12 * number} Td ({line}) Tj ET"
            for place, column in enumerate(columns)
            for number, line in enumerate(column)
        )
        content = "\n".join(lines)
        objects.append(f"<< /Length {len(content)} >>\nstream\n{content}\nendstream")
        objects.append(
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 612 792] /Contents {len(objects)} 0 R "
            "/Resources << /Font << /F1 3 0 R >> >> >>"
        )
    kids = " ".join(f"{number} 0 R" for number in range(5, len(objects) + 1, 2))
    objects[1] = f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>"
    text, places = "%PDF-1.4\n", ""
    for number, body in enumerate(objects, start=1):
        places += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    size = len(objects) + 1
    ending = f"trailer\n<< /Size {size} /Root 1 0 R >>\nstartxref\n{len(text)}\n%%EOF\n"
    path.write_bytes(f"{text}xref\n0 {size}\n0000000000 65535 f \n{places}{ending}".encode())


def write_six_formats(folder, paragraphs):
    import docx
    import pandas
    import pptx

    folder.mkdir()
    shares = [paragraphs[start::6] for start in range(6)]
    (folder / "notes.md").write_text("\n\n".join(shares[0]))
    (folder / "site.html").write_text("<script>track()</script>" + "".join(f"<p>{text}</p>" for text in shares[1]))
    write_pdf(folder / "manual.pdf", shares[2])
    word, slides = docx.Document(), pptx.Presentation()
    for text in shares[3]:
        word.add_paragraph(text)
    for text in shares[4]:
        slides.slides.add_slide(slides.slide_layouts[1]).placeholders[1].text = text
    word.save(folder / "report.docx")
    slides.save(folder / "talk.pptx")
    pandas.DataFrame({"remark": shares[5]}).to_excel(folder / "assets.xlsx", index=False)
    return folder
