"""Users' text stays text on a terminal, which would take an escape character for the start of a command."""

_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\t\n"}


def printable(text: str) -> str:
    return text.translate(_CONTROLS)
