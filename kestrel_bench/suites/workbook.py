"""The rows of questions.xlsx, with each cell as the spreadsheet shows it."""

import datetime
import re
import unicodedata
import warnings
from collections.abc import Iterator
from decimal import ROUND_HALF_UP, Context, Decimal
from pathlib import Path
from typing import Any

from openpyxl import load_workbook

from kestrel_bench.core.text import count
from kestrel_bench.suites.files import BROKEN, Faults, fault, office_parts
from kestrel_bench.suites.rows import COMMENT, READ_FIELDS, Row, field_names, is_header


def workbook_rows(path: Path, notes: list[str], faults: Faults) -> Iterator[Row]:
    """Yield the visible rows of every visible sheet that has the header."""
    # A program that can't calculate leaves 0 as each result, and asks the spreadsheet to do it.
    stale = b'fullCalcOnLoad="1"' in office_parts(path).get("xl/workbook.xml", b"")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions, which hold no value
            values, formulas = (load_workbook(path, data_only=only) for only in (True, False))
    except Exception as error:  # the library names no set of errors for a damaged file
        raise fault(path, None, BROKEN.format(error)) from error
    read, several = False, len(values.worksheets) > 1
    for sheet in values.worksheets:
        rows = _cells(sheet, formulas[sheet.title])
        texts = {n: [str(c.value or "") for c in rows[n].values()] for n in list(rows)[:100]}
        first = next((number for number in texts if is_header(texts[number])), None)
        if first is None or sheet.sheet_state != "visible":
            if rows:
                why = "is hidden" if first else "names no question and answer columns"
                notes.append(f'{path.name}: the sheet "{sheet.title}" {why}, and was left out.')
            continue
        read = True
        fields = dict(zip(rows[first], field_names(path, first, texts[first]), strict=True))
        banners = {
            merged.min_row
            for merged in sheet.merged_cells.ranges
            if merged.max_col > merged.min_col and len(rows.get(merged.min_row, ())) == 1
        }
        below = [number for number in rows if number > first and number not in banners]
        hidden = {number for number in below if sheet.row_dimensions[number].hidden}
        if hidden:
            left_out = f'{count(len(hidden), "hidden row")} of the sheet "{sheet.title}"'
            notes.append(f"{path.name}: left out {left_out}. Unhide a row to include it.")
        for number in (number for number in below if number not in hidden):
            line = f'{number} of the sheet "{sheet.title}"' if several else number
            row, causes = {}, []
            for column, cell in rows[number].items():
                field = fields.get(column, "")
                try:
                    value = _value(cell, formulas[sheet.title][cell.coordinate], stale, field)
                except ValueError as error:
                    causes += [str(error)] if READ_FIELDS.fullmatch(field) else []
                    continue
                if field and value != "":
                    row[field] = value
            filled = [str(value) for value in row.values()]
            is_comment = len(filled) == 1 and filled[0].startswith(COMMENT)
            if causes:
                faults.append((line, " ".join(causes)))
            elif filled and not is_comment and not is_header(filled):
                yield line, row
    if not read:
        raise fault(path, None, "no row names the columns. Start with question and answer.")


def _value(cell: Any, formula: Any, stale: bool, field: str) -> str | float:
    """What a cell shows. Raises ValueError if that is unknown, or is not the answer it holds."""
    empty, place = cell.value is None and cell.data_type != "str", cell.coordinate
    if formula.data_type == "f" and (empty or (stale and cell.value == 0)):
        cause = f"the formula in {place} was never calculated."
        raise ValueError(f"{cause} Recalculate in a spreadsheet, and save.")
    if (shown := _displayed(cell)) is None:
        raise ValueError(
            f"{place} has the format {cell.number_format}. Type what it shows as text."
        )
    if field != "answer" or type(cell.value) not in (int, float):
        return shown
    held = cell.value * (100 if str(shown).endswith("%") else 1)
    if abs(float(str(shown).rstrip("%")) - held) > min(0.005, abs(held) / 20) + 1e-9 * abs(held):
        cause = f"{place} holds {held:.12g} but shows {shown}, so the answer is ambiguous."
        raise ValueError(f"{cause} Show more decimals, or round the number.")
    currency = re.search("[$€£¥₹]", cell.number_format.replace("[$", ""))
    return f"{shown} {currency[0]}" if currency and isinstance(shown, str) else shown


def _cells(sheet: Any, formulas: Any) -> dict[int, dict[int, Any]]:
    """The filled cells by row and column. A cell merged downwards stands in each of its rows."""
    # The public iterators make every cell up to the last formatted one, which may be billions.
    places = {at: sheet.cell(*at) for at, cell in formulas._cells.items() if cell.value is not None}
    for merged in sheet.merged_cells.ranges:
        if merged.min_col == merged.max_col and (at := (merged.min_row, merged.min_col)) in places:
            places |= dict.fromkeys(merged.cells, places[at])
    rows: dict[int, dict[int, Any]] = {}
    for row, column in sorted(places):
        rows.setdefault(row, {})[column] = places[row, column]
    return rows


def _displayed(cell: Any) -> str | float | None:
    """Dates are ISO and numbers plain, so that no spelling is ambiguous. None if it is unknown."""
    value = cell.value
    form = re.sub(r'"[^"]*"|\[[^\]]*\]|[\\_*].', "~", cell.number_format).split(";")[0].lower()
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}" + (f":{seconds:02}" if "s" in form else "")
    if isinstance(value, datetime.date | datetime.time):
        return _moment(value, form)
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float):
        return unicodedata.normalize("NFC", str(value or "")).replace("_x000D_", "").strip()
    number = Decimal(f"{value:.15g}") * (100 if "%" in form else 1)
    if not re.search(r"general|standard|@|e[-+]|\?/", form):
        digits = re.fullmatch(r"[^0#]*?(?=.*[0#])(?:[0#,]*[0#])?(?:\.([0#]*))?[^0#,]*", form)
        if not digits or re.match("~+00", form):
            return None  # 12k, 555-0100, INV-0042, or 1 as "Yes"
        step = Decimal(10) ** -len(digits[1] or "")
        number = number.quantize(step, ROUND_HALF_UP, Context(prec=400))
        number = number.normalize() if "#" in (digits[1] or "") else number
    text = f"{number:f}".zfill(len(form) if set(form) == {"0"} else 0)
    if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text):  # as text, 1.234 could be a thousand and more
        return f"{text}0%" if "%" in form else float(text)
    return f"{text}%" if "%" in form else text


def _moment(value: datetime.date | datetime.time, form: str) -> str:
    parts = []
    if isinstance(value, datetime.date) and re.search("[dy]|mmm", form):
        month = value.strftime("%B")
        if not re.search(r"(?<!d)dd?(?!d)", form):
            named = {"ddd": value.strftime("%A"), "m": month, "y": str(value.year)}
            parts += [text for code, text in named.items() if code in form]
        else:
            parts.append(value.strftime("%Y-%m-%d") if "y" in form else f"{value.day} {month}")
    if "h" in form:
        seconds = ":%S" if "s" in form else ""
        clock = value.strftime(f"%I:%M{seconds} %p" if "am/pm" in form else f"%H:%M{seconds}")
        parts.append(clock if "hh" in form else clock.removeprefix("0"))
    elif "ss" in form:
        parts.append(value.strftime("%M:%S"))
    return " ".join(parts) or value.isoformat()
