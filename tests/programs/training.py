"""Training jobs that go wrong in the way that the argument names. Rank 1 is the one at fault."""

import os
import signal
import sys
import threading
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset

fault = sys.argv[1]
for rank_name, size_name in (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
):
    if rank_name in os.environ:
        os.environ.setdefault("RANK", os.environ[rank_name])
        os.environ.setdefault("WORLD_SIZE", os.environ[size_name])
rank = int(os.environ["RANK"])


def dump():
    c10d = torch._C._distributed_c10d
    with open(f"trace_{rank}", "wb") as file:
        file.write(c10d._dump_fr_trace())
    with open(f"trace_{rank}.json", "wb") as file:
        file.write(c10d._dump_fr_trace_json())


class Samples(Dataset):
    def __len__(self):
        return 5 if fault == "short" and rank == 1 else 6

    def __getitem__(self, index):
        if fault == "loader" and rank == 1 and index == 4:
            signal.pause()  # @paused
        if fault == "exception" and rank == 1 and index == 4:
            raise ValueError("sample 4 is damaged")  # @raised
        return torch.ones(16)


def train_epoch(model, workers=0):
    for batch in DataLoader(Samples(), num_workers=workers):  # @loader
        loss = model(batch).square().mean()  # @forward
        loss.backward()  # @backward
    return loss.detach()


def main():
    model = DistributedDataParallel(torch.nn.Linear(16, 1))
    try:
        loss = train_epoch(model, workers=1 if fault == "loader" else 0)
    except ValueError:
        dist.barrier()  # @in handler
        raise
    if fault == "skip" and rank != 1:  # @skip
        dist.all_reduce(loss)  # @loss
    while fault == "none":
        train_epoch(model)
        time.sleep(0.1)


def sharded():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    model = torch.nn.Linear(16, 16)
    fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
    for _ in range(2 if rank == 1 else 3):
        model(torch.ones(2, 16)).sum().backward()  # @sharded


def subgroup():
    pair, _ = dist.new_group([1, 2]), dist.new_group([0, 2])
    if rank == 2:
        dist.all_reduce(torch.ones(4), group=pair)  # @pair


def handle():
    if rank != 1:
        work = dist.all_reduce(torch.ones(4), async_op=True)  # @started
        work.wait()  # @awaited
    time.sleep(3600)  # @asleep


def transfer():
    if rank == 0:
        dist.recv(torch.ones(4), src=2)
    if rank == 2:
        dist.recv(torch.ones(4), src=1)  # @from 1


def objects():
    if rank != 1:
        gathered = [None] * dist.get_world_size()
        dist.all_gather_object(gathered, {"rank": rank})  # @objects


def shifted():
    for step in range(4):
        if rank != 1 or step != 1:  # @shift
            dist.all_reduce(torch.ones(1))  # @metric
        dist.all_reduce(torch.ones(1))  # @gradient


def dies():
    """A logger's thread keeps the process, and so its connections, alive."""
    threading.Thread(target=time.sleep, args=[3600]).start()
    if rank == 1:
        raise KeyError("label")  # @died
    dist.all_reduce(torch.ones(4))  # @alone


def leaves():
    threading.Thread(target=time.sleep, args=[3600]).start()
    if rank == 1:
        sys.exit()
    dist.all_reduce(torch.ones(4))  # @left behind


def dumped():
    for _ in range(3):
        dist.all_reduce(torch.ones(4))
    if rank != 1:
        dist.all_reduce(torch.ones(2), async_op=True)  # @dumped
    dist.barrier(async_op=True)
    dump()
    time.sleep(3600)


if fault == "absent" and rank == 1:
    time.sleep(3600)
dist.init_process_group("gloo")  # @init
OTHERS = (sharded, subgroup, handle, transfer, objects, shifted, dies, leaves, dumped)
os.write(1, f"ready {rank} {os.getpid()}\n".encode())
{function.__name__: function for function in OTHERS}.get(fault, main)()
dist.barrier()  # @last
dist.destroy_process_group()
