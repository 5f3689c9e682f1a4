"""Loads batches of images on two workers, with no room in /dev/shm."""

import torch

from pshm.torch import DataLoader


class Images(torch.utils.data.Dataset[tuple[torch.Tensor, int]]):
    def __len__(self) -> int:
        return 256

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.full((3, 224, 224), float(index)), index


if __name__ == "__main__":
    seen = 0
    for images, labels in DataLoader(Images(), batch_size=32, shuffle=True, num_workers=2):
        assert torch.equal(images[:, 0, 0, 0], labels.float())
        seen += len(labels)
    print(f"{seen} images")
