"""The manual's Python runs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import torchrun

ROOT = Path(__file__).parents[2]
BLOCKS = [
    pytest.param(attribute, code, id=f"{page.stem}-{number}")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    for number, (attribute, code) in enumerate(re.findall(r"^```python ?(.*)\n((?s:.*?))^```", page.read_text(), re.M))
]
assert BLOCKS


@pytest.mark.parametrize(("attribute", "code"), BLOCKS)
def test_block(attribute, code, name, tmp_path):
    (tmp_path / "block.py").write_text(code)
    if attribute == "torchrun":
        torchrun(2, tmp_path / "block.py")
        return
    size = int(attribute.removeprefix("ranks=") or 1)
    job = {**os.environ, "PSHM_JOB": name, "PSHM_SIZE": str(size)}
    command = ["timeout", "--signal=KILL", "100", sys.executable, "block.py"]
    ranks = [subprocess.Popen(command, cwd=tmp_path, env={**job, "PSHM_RANK": str(rank)}) for rank in range(size)]
    assert [rank.wait() for rank in ranks] == [0] * size
