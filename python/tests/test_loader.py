import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import die, run

import pshm.torch


class Mixed(torch.utils.data.Dataset):
    def __len__(self):
        return 37

    def __getitem__(self, index):
        image = torch.rand(3, 4, 5).permute(1, 2, 0)
        return {
            "image": image,
            "mask": np.full(3, index, "f8" if index % 2 else "f4"),
            "rest": (index, 0.5, f"#{index}", np.float32(index)),
        }


def stack_images(samples):
    return torch.utils.data.default_collate([sample["image"] for sample in samples]) + 1


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(ours, dict | list | tuple):
        assert len(ours) == len(theirs)
        for key in ours if isinstance(ours, dict) else range(len(ours)):
            assert_same(ours[key], theirs[key])
    elif isinstance(ours, torch.Tensor):
        assert ours.dtype == theirs.dtype and torch.equal(ours, theirs)
    else:
        assert ours == theirs


@pytest.mark.parametrize(
    "arguments",
    [
        {"num_workers": 0},
        {"shuffle": True, "drop_last": True},
        {"batch_size": None},
        {"collate_fn": stack_images, "persistent_workers": True},
        {"multiprocessing_context": "spawn", "num_workers": 1, "persistent_workers": True},
    ],
)
def test_it_gives_the_batches_of_torchs_own(arguments):
    def two_epochs(kind):
        torch.manual_seed(1)
        loader = kind(Mixed(), **{"batch_size": 4, "num_workers": 2, **arguments})
        return [*loader, *loader]

    assert_same(two_epochs(pshm.torch.DataLoader), two_epochs(torch.utils.data.DataLoader))


def test_kept_labels_do_not_keep_their_images():
    def shared_kib():
        return int(Path("/proc/self/status").read_text().split("RssShmem:")[1].split()[0])

    data = torch.utils.data.TensorDataset(torch.ones(1, 1 << 18).expand(200, -1), torch.arange(200))
    before = shared_kib()
    kept = [
        labels for images, labels in pshm.torch.DataLoader(data, batch_size=4, num_workers=1) if images.numpy().all()
    ]
    assert torch.cat(kept).tolist() == list(range(200)) and shared_kib() - before < 100 << 10


class Faulty(Mixed):
    def __init__(self, fault):
        self.fault = fault

    def __getitem__(self, index):
        return self.fault() if index == 9 else torch.ones(2)


@pytest.mark.parametrize(("fault", "words"), [(die, "killed|exited"), (lambda: torch.ones(3), "equal size")])
def test_a_workers_fault_is_an_error(fault, words):
    with pytest.raises(RuntimeError, match=words):
        list(pshm.torch.DataLoader(Faulty(fault), batch_size=4, num_workers=1))


LARGE = """
import torch, pshm.torch
class Large:
    def __len__(self): return 12
    def __getitem__(self, index): return torch.full([5 << 20], float(index))
for collate in (None, lambda batch: torch.utils.data.default_collate(batch)):
    kept = list(pshm.torch.DataLoader(Large(), batch_size=4, num_workers=2, collate_fn=collate))
    print([int(row.mean()) for batch in kept for row in batch] == list(range(12)))
"""


def test_it_needs_no_room_in_dev_shm():
    small = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=64m none /dev/shm && exec "$@"', "sh"]
    if "CI" not in os.environ and (not shutil.which("unshare") or subprocess.run([*small, "true"]).returncode):
        pytest.skip("it cannot mount a /dev/shm of its own")
    assert run("-c", LARGE, prefix=small).split() == ["True", "True"]
