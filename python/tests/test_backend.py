from pathlib import Path

import pytest
import ranks
import torch
from conftest import run, torchrun

from pshm.torch._backend import _agree_on_job

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_every_call_and_training_under_torchrun():
    assert torchrun(3, ranks.__file__).count("passed") == 3


def test_a_dead_rank_raises_on_the_other_under_spawn(tmp_path):
    torch.multiprocessing.spawn(ranks.survive, (tmp_path / "store",), nprocs=2)


def test_a_rank_on_another_machine_is_refused():
    store = torch.distributed.HashStore()
    store.set("pshm/1/1", "name/elsewhere")
    pytest.raises(RuntimeError, _agree_on_job, store, 0, 2).match(r"ranks \[1\] are on another machine")


def test_the_examples():
    assert "the model has learnt" in torchrun(2, EXAMPLES / "training.py")
    assert "256 images" in run(EXAMPLES / "loader.py")
    assert "60 frames" in run(EXAMPLES / "video.py")
