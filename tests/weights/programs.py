"""A trainer and a replica to run as processes, and the model that both can work out.

programs.py trainer|replica NAME KIB [ADDRESS]
"""

import os
import sys
import time

import numpy as np

import closcast


def model(kib, step):
    """Each step changes 0.5% of the elements. The model says which step it is."""
    weights = np.random.default_rng(0).integers(1 << 16, size=kib * 512, dtype=np.uint16)
    for each in range(step):
        random = np.random.default_rng(each + 1)
        places = random.integers(len(weights), size=len(weights) // 200)
        weights[places] = random.integers(1 << 16, size=len(places), dtype=np.uint16)
    return {"weights": weights, "step": np.array(step)}


def is_right(tensors):
    wanted = model(len(tensors["weights"]) // 512, int(tensors["step"]))
    return np.array_equal(tensors["weights"], wanted["weights"])


def blank(kib):
    return {name: np.zeros_like(array) for name, array in model(kib, 0).items()}


def trainer(name, kib, address=None):
    """Each line of input is `fork`, or a step to publish and the subscribers to wait for."""
    with closcast.Publisher(name, address=address) as publisher:
        print("listening", flush=True)
        for line in sys.stdin:
            if line == "fork\n":
                if not (child := os.fork()):
                    time.sleep(120)
                    os._exit(0)
                print(f"forked {child}.", flush=True)
            elif line == "end\n":
                break
            else:
                step, subscribers = map(int, line.split())
                print(f"published {step} as {publisher.publish(model(kib, step))}.", flush=True)
                publisher.wait(subscribers)
                print(f"delivered {step}.", flush=True)


def replica(name, kib, address=None):
    tensors = blank(kib)
    with closcast.Subscriber(name, address=address) as subscriber:
        while version := subscriber.update(tensors):
            assert is_right(tensors)
            print(f"holds {tensors['step']} as {version}.", flush=True)


if __name__ == "__main__":
    globals()[sys.argv[1]](sys.argv[2], int(sys.argv[3]), *sys.argv[4:])
