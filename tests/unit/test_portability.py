import re
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def test_no_pattern_has_a_possessive_group():
    """Python 3.11.2, which is Debian 12's, matches them wrongly. An atomic group does the same job."""
    sources = [*ROOT.glob("services/**/*.py"), *ROOT.glob("schemas/**/*.py")]
    assert sources
    assert [path.name for path in sources if re.search(r"\)([*+?]|\{+[\d,]+\}+)\+", path.read_text())] == []
