"""The Hugging Face example, on a tiny model that is built here."""

import os
import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "follow_trainer.py"

# Importing transformers takes seconds, so the ranks are forks of the process that builds the model.
JOB = """
import multiprocessing, os, runpy, sys, torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel
from transformers import PreTrainedTokenizerFast

words = "? A multicast tree carries each packet once over every link .".split()
tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "?"))
tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained("tiny")
torch.manual_seed(0)
config = GPT2Config(
    vocab_size=len(words), n_positions=32, n_embd=32, n_layer=1, n_head=2,
    bos_token_id=0, eos_token_id=0,
)
GPT2LMHeadModel(config).save_pretrained("tiny")
AutoTokenizer.from_pretrained("tiny")

def rank(number):
    os.environ.update(RANK=str(number), WORLD_SIZE="3")
    sys.stdout, sys.argv = open(f"rank{number}", "w"), sys.argv[1:]
    runpy.run_path(sys.argv[0])

fork = multiprocessing.get_context("fork")
ranks = [fork.Process(target=rank, args=[number], daemon=True) for number in range(3)]
for each in ranks:
    each.start()
for each in ranks:
    each.join(150)
    assert each.exitcode == 0
"""


def test_replicas_give_the_trainers_tokens(tmp_path, free_port):
    flags = ["tiny", "--steps", "20", "--lr", "0.01", "--address", f"127.0.0.1:{free_port}"]
    quiet = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    command = [sys.executable, "-c", JOB, EXAMPLE, *flags]
    subprocess.run(command, cwd=tmp_path, env=os.environ | quiet, check=True)
    trainer, *replicas = (
        (tmp_path / f"rank{n}").read_text().replace(f"rank {n}, ", "").splitlines()
        for n in range(3)
    )
    assert "carries each packet" not in trainer[0]
    assert trainer[-1].startswith("version 21: 'A multicast tree carries each packet once")
    for lines in replicas:
        assert set(lines) <= set(trainer) and lines[-1] == trainer[-1]
