"""Holds the reading of a tokenizer's folder, and what a fine-tuned model keeps, to `transformers`.

tokenizer_folders_check.py SCRATCH
"""

import json
import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, GPT2LMHeadModel, GPT2Tokenizer

from reporting import check, finish

scratch = Path(sys.argv[1])
fixture = Path("test/fixtures/tokenizer")
transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

# Some overlap, some are in the vocabulary already, and one is not ASCII.
NEW = [
    "<sep>",
    "<pad>",
    "</s>",
    "<s>",
    "a<s",
    "p>the",
    "<sep>x",
    "the",
    "model",
    "→x",
    "[M]",
    "<|endoftext|>",
]
ROLES = ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "mask_token", "image_token"]
chooser = random.Random(1)
text = "".join(chooser.choices([*NEW, " ", "\n", "a", "x", "ep>", "naïve"], k=600))
(scratch / "text.txt").write_text(text)


def train_gpt2(*words):
    return subprocess.run(["./train_gpt2", *map(str, words)], capture_output=True, text=True, check=False)


def our_ids(folder):
    """Or the message with which the folder is refused."""
    result = train_gpt2("tokenize", "--tokenizer", folder, "--out", scratch / "ids", scratch / "text.txt")
    return result.stderr or np.fromfile(scratch / "ids_000000.bin", "<u2", offset=1024).tolist()


def their_ids(tokenizer):
    return [tokenizer.eos_token_id, *tokenizer.encode(text, add_special_tokens=False)]


def make_folder(name, vocabulary_files, **files):
    folder = scratch / name
    folder.mkdir()
    for file in vocabulary_files:
        shutil.copy(fixture / file, folder)
    for file, content in files.items():
        (folder / f"{file}.json").write_text(json.dumps(content))
    return folder


# ---- Folders written by hand, and by older versions


def random_roles():
    roles = {role: chooser.choice(NEW) for role in chooser.sample(ROLES, chooser.randrange(4))}
    for role, token in roles.items():
        if role != "image_token" and chooser.random() < 0.3:
            roles[role] = {"content": token, "normalized": chooser.random() < 0.5, "lstrip": False}
    if chooser.random() < 0.4:
        roles["additional_special_tokens"] = chooser.sample(NEW, 2)
    return roles


def random_ids():
    vocab = json.loads((fixture / "vocab.json").read_text())
    return {token: vocab.setdefault(token, len(vocab)) for token in chooser.sample(NEW, chooser.randrange(5))}


def random_folder(number):
    forms = [["tokenizer.json"], ["vocab.json", "merges.txt"], ["tokenizer.json", "vocab.json", "merges.txt"]]
    config = {
        role: {**token, "__type": "AddedToken"} if isinstance(token, dict) else token
        for role, token in random_roles().items()
    }
    form = chooser.choice(forms)
    generic = "tokenizer.json" in form and "eos_token" in config
    config["tokenizer_class"] = "PreTrainedTokenizerFast" if generic else "GPT2Tokenizer"
    files = {"tokenizer_config": config}
    if chooser.random() < 0.4:
        config["added_tokens_decoder"] = {
            number: {
                "content": token,
                "normalized": chooser.random() < 0.5,
                "special": chooser.random() < 0.5,
            }
            for token, number in random_ids().items()
        }
    if chooser.random() < 0.5:
        files["added_tokens"] = random_ids()
    if chooser.random() < 0.5:
        files["special_tokens_map"] = random_roles()
    return make_folder(f"random-{number}", form, **files)


def check_random_folders(count):
    wrong, wrong_again = [], []
    for folder in map(random_folder, range(count)):
        tokenizer = AutoTokenizer.from_pretrained(folder)
        if our_ids(folder) != their_ids(tokenizer):
            wrong.append(folder.name)
        tokenizer.save_pretrained(folder / "saved")
        if our_ids(folder / "saved") != their_ids(AutoTokenizer.from_pretrained(folder / "saved")):
            wrong_again.append(folder.name)
    check(f"{count} random mixes of a tokenizer's files give the ids of transformers", not wrong, wrong)
    check("and so does each once transformers has saved it", not wrong_again, wrong_again)


def check_refusals():
    plain = GPT2Tokenizer.from_pretrained(fixture).encode(text)
    settings = {
        "add_prefix_space": {"add_prefix_space": True},
        "split_special_tokens": {"split_special_tokens": True},
        "add_bos_token": {"add_bos_token": True, "bos_token": "<other>"},
        "lstrip": {"added_tokens_decoder": {0: {"content": "<|endoftext|>", "lstrip": True}}},
    }
    for name, config in settings.items():
        folder = make_folder(name, ["vocab.json", "merges.txt"], tokenizer_config=config)
        matters = GPT2Tokenizer.from_pretrained(folder).encode(text) != plain
        check(f"{name}, which changes the ids, is refused by name", matters and name in our_ids(folder))


# ---- Fine-tuning

TINY = ["--train", scratch / "text.txt", "--steps", 1, "--context", 16, "--threads", 1]


def check_fine_tuning():
    source, latest = scratch / "source", scratch / "tuned" / "latest"
    tokenizer = GPT2Tokenizer.from_pretrained(fixture, pad_token="<pad>", bos_token="<s>", eos_token="</s>")
    tokenizer.chat_template = {"default": "{{ messages[0].content }}", "tools": "{{ tools }}"}
    ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ["pad", "bos", "eos"]}
    sizes = {"n_layer": 1, "n_head": 2, "n_embd": 8, "n_positions": 16, "vocab_size": len(tokenizer)}
    model = GPT2LMHeadModel(GPT2Config(resid_pdrop=0.25, own_note={"a": [1, None]}, **ids, **sizes))
    model.generation_config.max_new_tokens = 7
    model.to(torch.bfloat16).save_pretrained(source)
    tokenizer.save_pretrained(source)
    before = AutoModelForCausalLM.from_pretrained(source).config.to_dict()
    result = train_gpt2("--init", source, *TINY, "--out", latest.parent)
    check("a model that transformers saved is fine-tuned with no warning", not result.stderr, result.stderr)

    tuned, again = AutoModelForCausalLM.from_pretrained(latest), AutoTokenizer.from_pretrained(latest)
    after = tuned.config.to_dict()
    changed = {key for key in before if before[key] != after[key]}
    check("of its settings, only the weights' type changes", changed == {"_name_or_path", "dtype"}, changed)
    check("it keeps its settings for generating", tuned.generation_config.max_new_tokens == 7)
    check(
        "its tokenizer keeps its ids, roles and chat templates",
        (their_ids(again), again.special_tokens_map, again.chat_template)
        == (their_ids(tokenizer), tokenizer.special_tokens_map, tokenizer.chat_template),
    )
    tuned.save_pretrained(scratch / "back")
    again.save_pretrained(scratch / "back")
    result = train_gpt2("eval", "--init", scratch / "back", "--val", scratch / "text.txt")
    check("saved once more by transformers, it opens here", result.returncode == 0, result.stderr)


def check_chosen_end_token():
    folder = make_folder("no-end", ["merges.txt"])
    (folder / "vocab.json").write_text((fixture / "vocab.json").read_text().replace("<|endoftext|>", "</s>"))
    latest = scratch / "chosen" / "latest"
    train_gpt2(
        "--tokenizer", folder, "--eos-token", 0, "--position", "learned", *TINY, "--out", latest.parent
    )
    tokenizer, config = AutoTokenizer.from_pretrained(latest), GPT2Config.from_pretrained(latest)
    check(
        "transformers finds the end token that --eos-token chose, and no token more",
        (tokenizer.eos_token_id, len(tokenizer), their_ids(tokenizer))
        == (config.eos_token_id, config.vocab_size, our_ids(latest)),
    )


check_random_folders(500)
check_refusals()
check_fine_tuning()
check_chosen_end_token()
finish()
