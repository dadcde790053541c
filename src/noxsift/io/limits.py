"""Limits on the size and nesting of input files. docs/reference/limits.md gives the reasons."""

from string.templatelib import Template

from noxsift.core.errors import InputError

MIB, GIB = 2**20, 2**30

MAX_DECOMPRESSED_BYTES = GIB
MAX_COMPRESSION_RATIO = 250
"""A file is rejected only if it exceeds both this and `MAX_DECOMPRESSED_BYTES`."""
MAX_ARCHIVE_MEMBERS = 100_000
MAX_LINE_BYTES = 16 * MIB
MAX_XML_REPORT_BYTES = 32 * MIB
MAX_JSON_REPORT_BYTES = 256 * MIB
MAX_COLUMNS = 100_000
MAX_CELLS = 100_000_000
"""Equals the workbook library's own limit. A text file may have more, up to one per byte."""
MAX_ROWS = 25_000_000
MAX_ROWS_PER_BYTE = 20
"""A compressed table is rejected only if it exceeds both this and `MAX_ROWS`."""
MAX_NESTING_DEPTH = 100
"""Of XML, JSON, TOML or a Parquet column."""
MAX_TREE_DEPTH = 64
MAX_TOML_BYTES = MIB


def make_limit_error(
    source_name: str,
    cause: Template,
    remedy: Template = t"Check that it is the intended file",
    code: str = "limit_exceeded",
) -> InputError:
    """Build the error for a file that exceeds a limit.

    >>> print(make_limit_error("a.csv", t"it has over 100,000 columns", t"Check its line endings"))
    a.csv exceeds a limit: it has over 100,000 columns. Check its line endings.
    """
    return InputError(code, t"{source_name} exceeds a limit: {cause}. {remedy}.")


def validate_decompressed_size(source_name: str, size: int, compressed_size: int) -> None:
    if size > max(MAX_DECOMPRESSED_BYTES, MAX_COMPRESSION_RATIO * compressed_size):
        limit = format_size(MAX_DECOMPRESSED_BYTES)
        cause = t"it decompresses to over {limit} and over {MAX_COMPRESSION_RATIO} times its size"
        remedy = t"If you trust the file, decompress it yourself"
        raise make_limit_error(source_name, cause, remedy, "decompression_bomb")


def validate_row_count(source_name: str, row_count: int, compressed_size: int) -> None:
    if row_count > max(MAX_ROWS, MAX_ROWS_PER_BYTE * compressed_size):
        cause = t"it compresses over {MAX_ROWS:,} rows into {compressed_size:,} bytes"
        raise make_limit_error(source_name, cause, code="too_many_rows")


def validate_column_count(source_name: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        cause = t"it has over {MAX_COLUMNS:,} columns"
        remedy = t"Check its line endings, or use one row per drug and event"
        raise make_limit_error(source_name, cause, remedy, "too_many_columns")


def validate_memory(source_name: str, min_required_bytes: int) -> None:
    if min_required_bytes > GIB:
        import psutil

        if min_required_bytes > (total_bytes := psutil.virtual_memory().total):
            memory = format_size(total_bytes)
            cause = t"reading it needs more than this machine's {memory} of memory"
            remedy = t"Split it, or save the table as Parquet"
            raise make_limit_error(source_name, cause, remedy, "insufficient_memory")


def make_long_line_error(source_name: str) -> InputError:
    limit, remedy = format_size(MAX_LINE_BYTES), t"Check that it is a table with one line per row"
    return make_limit_error(source_name, t"a line is longer than {limit}", remedy, "line_too_long")


def make_nesting_error(source_name: str) -> InputError:
    cause = t"it is nested over {MAX_NESTING_DEPTH} levels deep"
    return make_limit_error(source_name, cause, code="nesting_too_deep")


def format_size(byte_count: int) -> str:
    """Format `byte_count` in MiB or GiB.

    >>> format_size(16 * MIB), format_size(GIB)
    ('16 MiB', '1 GiB')
    """
    return f"{byte_count / GIB:.3g} GiB" if byte_count >= GIB else f"{byte_count / MIB:.3g} MiB"
