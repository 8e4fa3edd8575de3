"""Text that a spreadsheet would run as a formula: made safe in a CSV file, and read back.

Such text gets an apostrophe in front. So does what would pass for the result, so that the two stay
apart. In a file that no command wrote, an apostrophe is the user's own, and stays.
"""

import re
from collections.abc import Sequence

_FORMULA = r"^'*[-=+@\t\r]"
_SIGNED_NUMBER = r"(?i)'*[+-]([0-9.,]*(e[+-]?[0-9]+)?|inf(inity)?)"
ESCAPED_FORMULA = re.compile(r"'[-=+@\t\r]")
# Each command adds these columns, which is how its output files are recognised.
_ADDED = ({"decision"}, {"calibrated_logit"}, {"prediction", "confidence", "logit"})


def escape_formula(cell: object) -> str:
    """Puts an apostrophe before a CSV cell that a spreadsheet would run as a formula."""
    text = str(cell)
    return (
        f"'{text}" if re.match(_FORMULA, text) and not re.fullmatch(_SIGNED_NUMBER, text) else text
    )


def unescape_formula(text: str) -> str:
    """Removes the apostrophe that `escape_formula` added, if there is one."""
    return text[1:] if text.startswith("'") and escape_formula(text[1:]) == text else text


def escaped(text: str) -> str:
    """`escape_formula` of the SQL expression `text`."""
    return f"CASE WHEN {_needs_escape(text)} THEN chr(39) || {text} ELSE {text} END"


def unescaped(text: str) -> str:
    """`unescape_formula` of the SQL expression `text`."""
    was_escaped = f"starts_with({text}, chr(39)) AND {_needs_escape(text)}"
    return f"CASE WHEN {was_escaped} THEN substr({text}, 2) ELSE {text} END"


def _needs_escape(text: str) -> str:
    formula, number = (pattern.replace("'", "''") for pattern in (_FORMULA, _SIGNED_NUMBER))
    starts = tuple(map(ord, "'-=+@\t\r"))  # The first character settles nearly every cell.
    return f"""unicode({text}) IN {starts} AND NOT regexp_full_match({text}, '{number}')
               AND regexp_matches({text}, '{formula}')"""


def written_by_a_command(header: Sequence[str]) -> bool:
    names = {re.sub(r"^logit_.*", "logit", name.replace("new_", "")) for name in header}
    is_of_a_run = ",".join(header[:3]) in ("label,group,logit", "label,group,logit_0")
    return is_of_a_run or any(added <= names for added in _ADDED)
