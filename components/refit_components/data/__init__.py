"""From users' files to typed Arrow tables, split into train, validation and eval.

The stages, in order: `sources` finds and opens files, `formats` reads their cells, `schema` profiles the columns,
`values` gives cells their types, and `splits` gives each row its split. `reading` and `ingest` drive them.

It may import `runtime`. Nothing here imports TFX, so that `refit predict` starts quickly.
"""
