"""Runs the Python and the commands of docs/tutorial.md in order, and holds their output to what the page shows."""

import contextlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli import refit
from tests.programs import program

PAGE = Path(__file__).parents[1] / "docs/tutorial.md"
ADDRESS = "127.0.0.1:8501"


def commands(block):
    """The words of each command. An indented line continues the one before."""
    return [shlex.split(command) for command in re.split(r"\n(?=\S)", block.strip())]


def outline(text):
    """The words of the text, less what differs from run to run: numbers, spacing and the rules of tables."""
    return " ".join(re.sub(r"\d[\d,.]*(e[+-]\d+)?", "N", text.replace("─", "")).split())


@contextlib.contextmanager
def server(arguments):
    """Runs `refit serve` on a free port of the loopback address, which it yields."""
    command = [sys.executable, "-c", "from refit_pipelines.cli import main; main()", *arguments, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            said = []
            for line in process.stderr:
                if found := re.match(r"Serving .* http://(127\.0\.0\.1:\d+)", line):
                    break
                said.append(line)
            else:
                pytest.fail("".join(said))
            yield found[1]
        finally:
            process.terminate()


@pytest.mark.slow
def test_the_tutorial(tmp_path, monkeypatch):
    program("curl", remedy="install it to follow the tutorial")
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("REFIT_ROOT", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    output, address = "", None
    with contextlib.ExitStack() as stack:
        for language, block in re.findall(r"^```(\w+)\n(.*?)^```", PAGE.read_text(), re.MULTILINE | re.DOTALL):
            if language == "python":
                exec(block, {})
            elif language == "text":  # some lines of what the last command printed
                for line in block.splitlines():
                    assert outline(line) in outline(output), output
            for name, *arguments in commands(block) if language == "sh" else ():
                if name == "refit" and arguments[0] == "serve":
                    address = stack.enter_context(server(arguments))
                elif name == "refit":
                    output = refit(*arguments).stdout
                else:
                    if name == "curl":
                        arguments[arguments.index(f"{ADDRESS}/predict")] = f"{address}/predict"
                    output = subprocess.check_output([name, *arguments], text=True, timeout=60)
    history = refit("history", "job.yaml", "--json").json
    assert [record["status"] for record in history] == ["promoted", "rejected", "promoted"]
