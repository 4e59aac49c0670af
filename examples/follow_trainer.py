"""Fine-tune a language model on rank 0, while the other ranks generate text with its new weights.

closcast run --lab leafspine:spines=1,leaves=2,hosts=2 -n 3 -- \\
    python examples/follow_trainer.py distilbert/distilgpt2

It needs `pip install transformers`. A lab cannot reach the hub, so first run
`hf download distilbert/distilgpt2`, and set HF_HUB_OFFLINE=1.
"""

import argparse
import copy
import os

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import closcast

PROMPT = "A multicast tree"
LESSON = "A multicast tree carries each packet once over every link."

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("model", help="a name on the Hugging Face hub, or a folder")
parser.add_argument("--steps", type=int, default=6)
parser.add_argument("--lr", type=float, default=3e-5)
parser.add_argument("--address", help="HOST:PORT of rank 0, if there is no daemon")
options, rank = parser.parse_args(), int(os.environ["RANK"])

tokenizer = AutoTokenizer.from_pretrained(options.model)
served = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16).eval()
steps_left = torch.tensor(options.steps)
weights = {**served.state_dict(), "steps_left": steps_left}


def speak(version: int) -> None:
    prompt = tokenizer(PROMPT, return_tensors="pt")
    tokens = served.generate(**prompt, max_new_tokens=10, do_sample=False, pad_token_id=0)
    print(f"rank {rank}, version {version}: {tokenizer.decode(tokens[0])!r}", flush=True)


def train() -> None:
    # The optimiser works in 32 bits. The smaller its step, the fewer 16-bit weights change.
    master = copy.deepcopy(served).float()
    optimiser = torch.optim.AdamW(master.parameters(), lr=options.lr)
    lesson = tokenizer(LESSON, return_tensors="pt").input_ids
    with closcast.Publisher("tutor", address=options.address) as publisher:
        speak(publisher.publish(weights))
        while steps_left:
            optimiser.zero_grad()
            master(lesson, labels=lesson).loss.backward()
            optimiser.step()
            served.load_state_dict(master.state_dict())
            steps_left.sub_(1)
            speak(publisher.publish(weights))
        publisher.wait(int(os.environ["WORLD_SIZE"]) - 1)


def serve() -> None:
    # A server would pass timeout=0 between requests, and go on with the weights that it has.
    with closcast.Subscriber("tutor", address=options.address) as subscriber:
        while steps_left:
            speak(subscriber.update(weights))


serve() if rank else train()
