"""Programs to stop. Each prints its figures last, as JSON. Usage: stepped.py CASE"""

import sys
import threading

import torch
from cases import Net, batch, block, say, say_figures


def train():
    net = Net()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1, momentum=0.9, foreach=False)
    for step in range(3):
        data = batch()
        loss = net(data)
        scratch = block(200 + step)  # scratch
        del scratch
        if step == 1:
            loss.backward()  # second backward
        else:
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    say_figures()


def runs_out():
    def attempt():
        kept = {"rows": [block(2), block(2)]}
        return kept, block(9000)

    try:
        attempt()
    except torch.cuda.OutOfMemoryError:
        say(allocated=torch.cuda.memory_allocated())


def threads():
    def work(mib):
        for step in range(300):
            mine = block(mib * 100 if step == 150 else mib)
            del mine

    block(1)
    workers = [threading.Thread(target=work, args=(mib,)) for mib in (2, 3, 4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    say(allocations=torch.cuda.memory_stats()["allocation.all.allocated"])


globals()[sys.argv[1]]()
