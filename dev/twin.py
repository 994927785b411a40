"""The model again, in PyTorch: a second opinion on the C code, and the benchmark's rival.

As a command it mirrors `train_gpt2 eval`:

    python dev/twin.py --init runs/001/latest --val my.txt
"""

import argparse
import dataclasses
import json
import math
import struct
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

BYTES_EOS_TOKEN = 256
SHARD_TYPES = {20240520: "<u2", 20240801: "<u4"}
SHARD_HEADER_BYTES = 1024


@dataclasses.dataclass
class Config:
    """The keys of config.json. Each default is what a missing key means."""

    vocab_size: int = 50257
    n_positions: int = 1024
    n_embd: int = 768
    n_layer: int = 12
    n_head: int = 12
    layer_norm_epsilon: float = 1e-5
    eos_token_id: int = 50256
    attention: list[str] = dataclasses.field(default_factory=list)
    window: list[int] = dataclasses.field(default_factory=list)
    key_offset: list[str] = dataclasses.field(default_factory=list)
    position: str = "learned"
    rope_base: float = 10000.0
    rope_fraction: float = 1.0
    qk_norm: bool = False
    attention_scale: float | None = None
    softmax: str = "standard"
    subln: str = "rms"
    lambda_init: float | None = None
    paired_stagger: str = "slot"
    document_mask: bool = False
    bias: bool = True

    def __post_init__(self) -> None:
        self.attention = self.attention or ["standard"] * self.n_layer
        self.window = self.window or [0] * self.n_layer
        unknown = (
            (set(self.attention) - {"standard", "diff", "paired"})
            | ({self.position} - {"learned", "rope", "none"})
            | ({self.softmax} - {"standard"})
            | (set(self.key_offset) - {"none"})
        )
        if unknown:
            raise ValueError(f"the twin does not have {', '.join(sorted(unknown))}")

    @classmethod
    def read(cls, path: Path) -> "Config":
        stored = json.loads(path.read_text())
        return cls(
            **{field.name: stored[field.name] for field in dataclasses.fields(cls) if field.name in stored}
        )


class Attention(nn.Module):
    rotations: Tensor

    def __init__(self, config: Config, layer: int, context: int) -> None:
        super().__init__()
        channels = config.n_embd
        self.config = config
        self.kind = config.attention[layer]
        self.window = config.window[layer]
        self.head_size = channels // config.n_head
        self.c_attn = nn.Linear(channels, 3 * channels, bias=config.bias)
        self.c_proj = nn.Linear(channels, channels, bias=config.bias)
        self.register_buffer("rotations", self.make_rotations(context), persistent=False)
        if self.kind == "diff":
            by_depth = 0.8 - 0.6 * math.exp(-0.3 * layer)
            self.lambda_init = by_depth if config.lambda_init is None else config.lambda_init
            self.lambda_q1, self.lambda_k1, self.lambda_q2, self.lambda_k2 = (
                nn.Parameter(torch.zeros(self.head_size)) for _ in range(4)
            )
            self.subln = self.make_subln()

    def make_subln(self) -> nn.Module:
        form, width = self.config.subln, 2 * self.head_size
        if form == "none":
            return nn.Identity()
        if form == "layer":
            return nn.LayerNorm(width, eps=1e-5)
        return nn.RMSNorm(width, eps=1e-5, elementwise_affine=form == "rms")

    def make_rotations(self, context: int) -> Tensor:
        """(T, H or 1, r / 2, 2): the cosine and sine by which each pair of dimensions turns."""
        config = self.config
        size = round(config.rope_fraction * self.head_size) if config.position == "rope" else 0
        positions = torch.arange(context, dtype=torch.float64)[:, None]
        if self.kind == "paired":
            heads = torch.arange(config.n_head)
            staggers = {"slot": heads // (config.n_head // 2), "head-parity": heads % 2, "none": 0 * heads}
            positions = 2 * positions + staggers[config.paired_stagger]
        exponents = torch.arange(0, size, 2, dtype=torch.float64) / max(size, 1)
        angles = positions[..., None] * torch.pow(config.rope_base, -exponents)
        return torch.stack([angles.cos(), angles.sin()], dim=-1).float()

    def prepare(self, x: Tensor) -> Tensor:
        """QK norm and rotation of queries or keys (B, T, H, d)."""
        if self.config.qk_norm:
            x = F.rms_norm(x, (self.head_size,), eps=1e-6)
        size = 2 * self.rotations.shape[2]
        if size == 0:
            return x
        pairs, turns = x[..., :size].float().reshape(*x.shape[:-1], -1, 2), self.rotations[: x.shape[1]]
        if torch.compiler.is_compiling() or self.head_size % 2:  # these have no complex view
            (real, imaginary), (cos, sin) = pairs.unbind(-1), turns.unbind(-1)
            turned = torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], dim=-1)
        else:
            turned = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(turns))
        turned = turned.flatten(-2).to(x.dtype)
        return turned if size == self.head_size else torch.cat([turned, x[..., size:]], dim=-1)

    def visibility(self, tokens: Tensor, slots: int) -> Tensor | None:
        """(B or 1, 1, slots, slots), or None where the mask is only causal."""
        if not self.window and not self.config.document_mask:
            return None
        slot = torch.arange(slots, device=tokens.device)
        distance = slot[:, None] - slot[None, :]
        visible = ((distance >= 0) & (distance <= (self.window or slots)))[None]
        if self.config.document_mask:
            document = (
                (tokens == self.config.eos_token_id).cumsum(1).repeat_interleave(slots // tokens.shape[1], 1)
            )
            visible = visible & (document[:, :, None] == document[:, None, :])
        return visible[:, None]

    def attend(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        """Fused attention over (B, slots, heads, d)."""
        q, k, v = (x.transpose(1, 2) for x in (q, k, v))
        out = F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=mask is None, scale=self.config.attention_scale
        )
        return out.transpose(1, 2)

    def differential(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        # The fused kernel wants values as wide as the keys, so each map meets V's two halves in turn.
        own = self.attend(q, k, v, mask)
        other = self.attend(q, k, v.reshape(*v.shape[:2], -1, 2, self.head_size).flip(3).flatten(2, 3), mask)
        first = torch.cat([own[:, :, 0::2], other[:, :, 0::2]], dim=-1)
        second = torch.cat([other[:, :, 1::2], own[:, :, 1::2]], dim=-1)
        weight = (self.lambda_q1 * self.lambda_k1).sum().exp() - (self.lambda_q2 * self.lambda_k2).sum().exp()
        normalised: Tensor = self.subln(first - (weight + self.lambda_init) * second)
        return (1 - self.lambda_init) * normalised

    def forward(self, x: Tensor, tokens: Tensor) -> Tensor:
        rows, length, channels = x.shape
        q, k, v = self.c_attn(x).view(rows, length, 3, -1, self.head_size).unbind(2)
        q, k = self.prepare(q), self.prepare(k)
        if self.kind == "paired":
            q, k, v = (part.reshape(rows, 2 * length, -1, self.head_size) for part in (q, k, v))
        mask = self.visibility(tokens, q.shape[1])
        out = self.differential(q, k, v, mask) if self.kind == "diff" else self.attend(q, k, v, mask)
        projected: Tensor = self.c_proj(out.reshape(rows, length, channels))
        return projected


class Mlp(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.c_fc = nn.Linear(config.n_embd, 4 * config.n_embd, bias=config.bias)
        self.c_proj = nn.Linear(4 * config.n_embd, config.n_embd, bias=config.bias)

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.c_proj(F.gelu(self.c_fc(x), approximate="tanh"))
        return out


def layer_norm(config: Config) -> nn.LayerNorm:
    return nn.LayerNorm(config.n_embd, eps=config.layer_norm_epsilon, bias=config.bias)


class Block(nn.Module):
    def __init__(self, config: Config, layer: int, context: int) -> None:
        super().__init__()
        self.ln_1 = layer_norm(config)
        self.attn = Attention(config, layer, context)
        self.ln_2 = layer_norm(config)
        self.mlp = Mlp(config)

    def forward(self, x: Tensor, tokens: Tensor) -> Tensor:
        x = x + self.attn(self.ln_1(x), tokens)
        out: Tensor = x + self.mlp(self.ln_2(x))
        return out


class Twin(nn.Module):
    def __init__(self, config: Config, context: int) -> None:
        super().__init__()
        self.config = config
        self.context = context
        self.wte = nn.Embedding(config.vocab_size, config.n_embd)
        self.wpe = nn.Embedding(config.n_positions, config.n_embd) if config.position == "learned" else None
        self.h = nn.ModuleList(Block(config, layer, context) for layer in range(config.n_layer))
        self.ln_f = layer_norm(config)

    @classmethod
    def load(cls, folder: Path, context: int | None = None) -> "Twin":
        config = Config.read(folder / "config.json")
        model = cls(config, context or config.n_positions)
        stored = load_file(folder / "model.safetensors")
        # A checkpoint's linear layers are (in, out), and PyTorch's (out, in).
        model.load_state_dict(
            {name: x.T if x.dim() == 2 and name.startswith("h.") else x for name, x in stored.items()}
        )
        return model

    def forward(self, tokens: Tensor, targets: Tensor) -> Tensor:
        """The mean loss of a batch (B, T)."""
        x = self.wte(tokens)
        if self.wpe is not None:
            x = x + self.wpe.weight[: tokens.shape[1]]
        for block in self.h:
            x = block(x, tokens)
        return F.cross_entropy(F.linear(self.ln_f(x), self.wte.weight).flatten(0, 1), targets.flatten())


class Trainer:
    """train_gpt2's step at a constant learning rate, with its default optimiser settings."""

    def __init__(self, model: nn.Module, learning_rate: float) -> None:
        self.model = model
        groups = [
            {"params": [p for p in model.parameters() if p.dim() == 2], "weight_decay": 0.1},
            {"params": [p for p in model.parameters() if p.dim() != 2], "weight_decay": 0.0},
        ]
        self.optimiser = torch.optim.AdamW(groups, lr=learning_rate, betas=(0.9, 0.95), fused=True)

    def step(self, tokens: Tensor, targets: Tensor) -> float:
        """Returns the loss before the update."""
        loss = self.model(tokens, targets)
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimiser.step()
        self.optimiser.zero_grad()
        return float(loss.item())


def read_tokens(path: Path) -> Tensor:
    """An llm.c shard, or a text file through the bytes tokenizer."""
    data = path.read_bytes()
    magic = struct.unpack("<i", data[:4].ljust(4))[0]
    if magic in SHARD_TYPES:
        return torch.from_numpy(
            np.frombuffer(data, SHARD_TYPES[magic], offset=SHARD_HEADER_BYTES).astype(np.int64)
        )
    return torch.from_numpy(
        np.concatenate([[BYTES_EOS_TOKEN], np.frombuffer(data, np.uint8)]).astype(np.int64)
    )


def windows(tokens: Tensor, context: int) -> tuple[Tensor, Tensor]:
    """The inputs and targets (windows, T) of every whole window."""
    used = (len(tokens) - 1) // context * context
    if used <= 0:
        raise ValueError(f"the data has {len(tokens)} tokens, but one window needs {context + 1}")
    return tokens[:used].view(-1, context), tokens[1 : used + 1].view(-1, context)


@torch.no_grad()
def evaluate(model: Twin, tokens: Tensor, batch: int = 16) -> dict[str, float]:
    inputs, targets = windows(tokens, model.context)
    batches = zip(torch.split(inputs, batch), torch.split(targets, batch), strict=True)
    total = sum(model(x, y).item() * x.numel() for x, y in batches)
    return {"val_loss": total / inputs.numel(), "tokens": inputs.numel()}


def main() -> None:
    parser = argparse.ArgumentParser(description="Print a checkpoint's loss as JSON, computed by PyTorch.")
    parser.add_argument("--init", type=Path, required=True, help="a checkpoint's folder")
    parser.add_argument("--val", type=Path, required=True, help="a text file or an llm.c shard")
    parser.add_argument("--context", type=int, help="by default the trained one")
    options = parser.parse_args()
    try:
        print(json.dumps(evaluate(Twin.load(options.init, options.context), read_tokens(options.val))))
    except (OSError, ValueError) as error:
        print(f"twin.py: {error}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
