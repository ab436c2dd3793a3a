"""What a person reads: a version's HTML page, and the terminal.

- `stored`: finds a version's page in the registry, and has it drawn if it is missing.
- `page`: fills the Jinja `templates` from a version's files.
- `backtest`: the result of a backtest, with its table and its page.
- `charts`: the page's charts, as inline SVG.
- `terminal`: the live display of a run, without the libraries' logs.
- `summaries`: the tables of a verdict, of scores and of the history.

It may import `registry` and `job`.
"""
