"""Keep text such as `=1+1` from running as a formula, with the spreadsheets' leading apostrophe."""

import pyarrow as pa
import pyarrow.compute as pc

# Text that already has apostrophes before a formula gets one more, so that escaping can be undone.
FORMULA = r"'*(?:\s*[=+\-@]|[\t\r])"
SIGNED_NUMBER = r"^\s*[+-][\d.,]*(?:\d[eE][+-]?\d+|inf)?\s*$"


def escape(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    escaped = pc.replace_substring_regex(cells, f"^({FORMULA})", r"'\1")
    return pc.if_else(pc.match_substring_regex(cells, SIGNED_NUMBER), cells, escaped)


def unescape(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pc.any(pc.starts_with(cells, "'")).as_py():
        return cells
    return pc.replace_substring_regex(cells, f"^'({FORMULA})", r"\1")
