"""Run folders with chosen losses."""

import json
from math import log
from pathlib import Path


def make_run(
    folder,
    final,
    seed=1,
    status="done",
    curve=(5, 4, 3.5),
    step_ms=100,
    options=None,
    token_bytes=None,
    **record,
):
    """Validations at steps 0, 10, 20 and 30, of 1,000 tokens each."""
    folder = Path(folder)
    folder.mkdir(parents=True)
    settings = {"seed": seed, "steps": 30, "context": 8, "lr": 0.001, **(options or {})}
    defaults = {
        "parameters": 1000,
        "flops_per_token": 6000,
        "data_fingerprint": "aa",
        "val_fingerprint": "bb",
    }
    (folder / "run.json").write_text(
        json.dumps({"settings": settings, "status": status, **defaults, **record})
    )
    with (folder / "metrics.jsonl").open("w") as metrics:
        for i, loss in enumerate([*curve, final] if final else curve):
            line = {"step": 10 * i, "tokens": 10000 * i, "seconds": i * step_ms / 100}
            if i:
                print(json.dumps({**line, "train_loss": loss, "step_ms": step_ms}), file=metrics)
            if token_bytes:
                line["val_bpb"] = loss / log(2) / token_bytes
            print(json.dumps({**line, "val_loss": loss, "lambda": [None, 0.2 + i / 10]}), file=metrics)


def make_arm(folder, finals, **more):
    for seed, final in enumerate(finals, 1):
        make_run(f"{folder}/seed-{seed}", final, seed, **more)
