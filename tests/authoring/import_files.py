"""Small PDF and Word files for the import tests, and a way to read one."""

import io
import zipfile

from kestrel_bench.authoring.importing.common import Notes
from kestrel_bench.authoring.importing.sources import convert


def read(path, data=None):
    """The text of this file, which is first written if `data` is given, and its notes."""
    if data is not None:
        path.write_bytes(data.encode() if isinstance(data, str) else data)
    notes = Notes()
    return convert(path, notes)[1], "\n".join(notes)


def pdf(*pages, trailer="", extra=""):
    kids = " ".join(f"{3 + 2 * n} 0 R" for n in range(len(pages)))
    font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for page in pages:
        objects += [
            f"<</Type/Page/MediaBox[0 0 600 800]{font}{extra}/Contents {len(objects) + 2} 0 R>>",
            f"<</Length {len(page)}>>\nstream\n{page}\nendstream",
        ]
    body = "".join(f"{n} 0 obj\n{text}\nendobj\n" for n, text in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer\n<</Root 1 0 R{trailer}>>\n%%EOF"


def at(x, y, text, size=10):
    return f"BT /F {size} Tf {x} {y} Td ({text}) Tj ET "


def cell(x, y, text, width=100, height=20):
    return f"{x} {y} {width} {height} re S " + at(x + 4, y + 6, text)


def word(body, **parts):
    """A .docx file. `parts` are the contents of others, such as styles and numbering."""
    packed, space = io.BytesIO(), "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with zipfile.ZipFile(packed, "w") as archive:
        for name, xml in {"document": f"<w:body>{body}</w:body>", **parts}.items():
            archive.writestr(f"word/{name}.xml", f'<w:{name} xmlns:w="{space}">{xml}</w:{name}>')
    return packed.getvalue()
