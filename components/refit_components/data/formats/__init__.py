"""The file formats. Each module reads one, as batches of untyped cells.

- `catalog`: the table of formats, and the choice of one for a file.
- `base`: the class from which a format's reader derives.
- `delimited`: CSV and TSV. `header` finds the table in such a file, and `xlsx` turns a workbook into one.
- `parquet`, `jsonl`, `tfrecord`, `tmx` and `aligned_text`: the others.

To add a format, write its module here, list it in `catalog.FORMATS`, and name it in `data.config.FormatName`.
"""
