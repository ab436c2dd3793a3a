"""Features and labels from the logs of `data.events`, as they were at each row's time.

- `files`: finds each log's files.
- `logs`: reads them by ingestion's rules, into tables of events.
- `definitions`: chooses a log's features from its columns' types and its time scale.
- `history`: joins rows to their keys' events, in DuckDB. Training and serving both go through it.
- `aggregates`: the formula of each feature.
- `labels`: the rows and labels of `predict`.
- `extraction`: a run's work, shared out by ranges of keys, which `pieces` carries between workers.
- `agreement`: refuses a log that does not go with the rows.
- `live`: the logs as serving holds them, read again when they change.

Times are Unix seconds: in UTC where they have a zone, and otherwise as written.
"""
