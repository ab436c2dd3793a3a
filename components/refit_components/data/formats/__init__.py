"""The file formats. Each module reads one, as batches of untyped cells.

- `choice`: the table of formats, and the choice of one for a file.
- `base`: the class from which a format's reader derives.
- `delimited`: CSV and TSV. `header` finds the table in such a file, and `xlsx` turns a workbook into one.
- `po` and `xliff`: catalogs of a program's messages, with their base in `messages`.
- `parquet`, `jsonl`, `tfrecord`, `tmx` and `aligned_text`: the others.

To add a format, write its module here, list it in `choice.FORMATS`, and name it in `data.config.FormatName`.
"""
