"""The sizes of model and batch that the benchmarks time."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Shape:
    layers: int
    heads: int
    channels: int
    context: int
    batch: int
    vocab: int

    def options(self) -> list[str]:
        return [f"--{name}={value}" for name, value in dataclasses.asdict(self).items()]


SHAPES = {
    "tiny": Shape(4, 4, 128, 64, 12, 257),
    "small": Shape(6, 6, 384, 256, 8, 257),
    "long": Shape(2, 4, 256, 2048, 1, 257),
    "gpt2": Shape(12, 12, 768, 256, 2, 50257),
}
