"""File readers: delimited text, JSON Lines, Parquet, Arrow IPC and workbooks."""

from leastwise.data.io.file_source import FileSource, scan
from leastwise.data.io.options import ReadOptions

__all__ = ["FileSource", "ReadOptions", "scan"]
