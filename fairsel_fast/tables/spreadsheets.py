"""Text that a spreadsheet would run as a formula: made safe in a CSV file, and read back."""

import re

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_SIGNED_NUMBER = r"(?i)[+-]([0-9.,]*(e[+-]?[0-9]+)?|inf(inity)?)"


def escape_formula(cell: object) -> str:
    """A cell for a CSV file, after an apostrophe if a spreadsheet would run it as a formula."""
    text = str(cell)
    runs = text.startswith(_FORMULA_STARTS) and not re.fullmatch(_SIGNED_NUMBER, text)
    return f"'{text}" if runs else text


def unescape_formula(text: str) -> str:
    """Without the apostrophe that `escape_formula` added, if it has one."""
    return text[1:] if text.startswith("'") and escape_formula(text[1:]) == text else text


def runs_as_formula(text: str) -> str:
    """When `escape_formula` adds an apostrophe, as a condition on the SQL expression `text`."""
    starts = ", ".join(str(ord(start)) for start in _FORMULA_STARTS)
    return f"unicode({text}) IN ({starts}) AND NOT regexp_full_match({text}, '{_SIGNED_NUMBER}')"
