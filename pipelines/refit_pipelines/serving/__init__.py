"""A stored version's answers: for a file, for rows in memory, and over HTTP.

- `stored_version`: opens a version's model, with its settings and its training statistics.
- `batch`: answers the files of `refit predict`, and `output` writes the result.
- `evaluation`: scores versions on a labelled file, for `refit evaluate`.
- `learnt_rows`: how much of such a file a version has learnt.
- `predictor`: answers rows in memory, for Python, the server and MLflow.
- `server`: the threads of `refit serve`, on a socket from `listener`.
- `routes`: what it answers, and `turns` in which order.
- `served_version`: a loaded version, and following the registry. `signatures` speaks TensorFlow Serving's JSON.
- `traffic`: the server's metrics, its watch on the inputs and its request log.
- `limits`: how large a request may be.

It may import `report`, `job` and `registry`.
"""
