"""Data sources: tables in memory, in files and on Dask clusters, read as blocks of rows."""
