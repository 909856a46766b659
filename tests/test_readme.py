import re
from pathlib import Path


def test_the_readmes_example_runs(capsys):
    text = (Path(__file__).parents[1] / "README.md").read_text("utf-8")
    [example] = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    exec(example, {})
    assert capsys.readouterr().out.split("\n")[:2] == ["1.0", "[1. 1. 1. 1. 1.]"]
