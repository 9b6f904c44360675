"""Trains a small network with DistributedDataParallel and fused gradients.

    torchrun --standalone --nproc-per-node=2 examples/distributed_training.py

The ranks share the disk cache, so a kernel that one has compiled is there for the others and for the next run. With no
GPU, set TSFUSER_EMULATE=1 and pass --backend=gloo.
"""

import argparse
import copy
import os

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import tsfuser


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.up = nn.Linear(width, 4 * width, bias=False)
        self.down = nn.Linear(2 * width, width, bias=False)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.up(x).chunk(2, -1)
        return self.norm(x + self.down(F.silu(gate) * value))


def train(model: nn.Module, batches: list[Tensor]) -> Tensor:
    """Returns the loss of each step on this rank."""
    parallel = DistributedDataParallel(model)
    optimizer = torch.optim.SGD(parallel.parameters(), lr=0.1)
    losses = []
    for x in batches:
        optimizer.zero_grad()
        loss = F.mse_loss(parallel(x), x.roll(1, -1).sin())
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--backend", choices=["nccl", "gloo"], default="nccl", help="nccl needs a GPU for each rank")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--check", action="store_true", help="train in eager PyTorch too, and compare the losses")
    args = parser.parse_args()

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group(args.backend)
    rank = dist.get_rank()

    torch.manual_seed(0)
    model = nn.Sequential(Block(args.width), Block(args.width)).to(device)
    reference = copy.deepcopy(model)
    torch.manual_seed(1 + rank)
    batches = [torch.randn(32, args.width, device=device) for _ in range(args.steps)]

    losses = train(tsfuser.optimize(torch.jit.script(model)), batches)
    stats = tsfuser.stats()
    print(f"rank {rank}: loss {losses[0]:.4f} -> {losses[-1]:.4f}, {stats}", flush=True)
    if args.check:
        if stats.launches == 0:
            raise SystemExit("nothing was fused: there is no GPU, and TSFUSER_EMULATE is not set")
        torch.testing.assert_close(losses, train(reference, batches), rtol=1e-4, atol=1e-5)
        print(f"rank {rank}: losses match eager's", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
