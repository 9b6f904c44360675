"""Saves a Morse pair potential for the forces program: python morse.py MODEL.pt"""

import argparse

import torch
from torch import Tensor


class Morse(torch.nn.Module):
    def forward(self, positions: Tensor, first: Tensor, second: Tensor) -> Tensor:
        apart = positions.index_select(0, second) - positions.index_select(0, first)
        distance = (apart * apart).sum(-1).sqrt()
        decay = torch.exp(1.5 * (1.2 - distance))
        return (decay * decay - 2 * decay).sum()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    torch.jit.script(Morse()).save(parser.parse_args().model)
