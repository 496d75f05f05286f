"""Network namespaces joined by a switch that can delay, lose and cut off packets."""

import ctypes
import fcntl
import heapq
import os
import random
import select
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import support

CLONE_NEWNET = 0x40000000
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x1, 0x1000
MTU = 60000


def address(index):
    return f"192.0.2.{index + 1}"


def make_namespace(index):
    """Moves this thread to a new namespace. Returns descriptors of that, and of its only link."""
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    link = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(link, TUNSETIFF, struct.pack("16sH22x", b"wire", IFF_TUN | IFF_NO_PI))
    steps = f"link set lo up\naddress add {address(index)}/24 dev wire\nlink set wire mtu {MTU} up\n"
    support.execute("ip", "-batch", "-", stdin=steps)
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY), link


class Network:
    """Set `delay` (seconds), `loss` (a share) and `cut` (the nodes that nothing reaches or leaves)."""

    def __init__(self, count, seed):
        self.namespaces, self.links = [], []
        for index in range(count):
            try:
                with ThreadPoolExecutor(1) as thread:
                    namespace, link = thread.submit(make_namespace, index).result()
            except OSError as error:
                pytest.skip(f"no network namespace with a TUN device can be made: {error.strerror}")
            self.namespaces.append(namespace)
            self.links.append(link)
        self.heal()
        self.random, self.dropped, self.open = random.Random(seed), 0, True
        self.thread = threading.Thread(target=self.forward)
        self.thread.start()

    def heal(self):
        self.delay, self.loss, self.cut = 0, 0, set()

    def prefix(self, index):
        """The words that run a command on a node."""
        return ["nsenter", f"--net=/proc/{os.getpid()}/fd/{self.namespaces[index]}"]

    def forward(self):
        waiting = []
        while self.open:
            pause = max(waiting[0][0] - time.monotonic(), 0) if waiting else 0.1
            for link in select.select(self.links, [], [], pause)[0]:
                packet = os.read(link, MTU)
                source, target = self.links.index(link), packet[19] - 1
                if packet[0] >> 4 != 4 or target not in range(len(self.links)):
                    continue
                if self.cut & {source, target} or self.random.random() < self.loss:
                    self.dropped += 1
                else:
                    heapq.heappush(waiting, (time.monotonic() + self.delay, target, packet))
            while waiting and waiting[0][0] <= time.monotonic():
                _, target, packet = heapq.heappop(waiting)
                os.write(self.links[target], packet)

    def close(self):
        self.open = False
        self.thread.join()
        for descriptor in self.links + self.namespaces:
            os.close(descriptor)
