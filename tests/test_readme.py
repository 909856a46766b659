import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")


def test_the_examples_print_what_their_comments_say(capsys):
    code = "".join(re.findall(r"```python\n(.*?)```", README, re.DOTALL))
    expected = re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE)
    exec(code, {})
    assert len(expected) == 4
    assert capsys.readouterr().out.splitlines() == expected


def test_the_links_lead_to_files():
    targets = re.findall(r"\]\((?!https?:)(.+?)\)", README)
    assert targets
    assert [target for target in targets if not (ROOT / target).exists()] == []
