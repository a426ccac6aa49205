"""A perceptron and a plain convolutional net, of any depth."""

from collections.abc import Sequence

from darkroast.caffe.templates.builder import NetBuilder
from darkroast.formats.caffe.schema import Message

ACTIVATIONS = ("ReLU", "PReLU", "ELU", "Sigmoid", "TanH")


def mlp(
    classes: int,
    hidden: Sequence[int],
    *,
    activation: str = "ReLU",
    dropout: float = 0,
    batch_norm: bool = False,
) -> Message:
    net = convnet(
        classes, (), hidden, activation=activation, dropout=dropout, batch_norm=batch_norm
    )
    net.name = "mlp"
    return net


def convnet(
    classes: int,
    blocks: Sequence[tuple[int, int]],
    hidden: Sequence[int],
    *,
    activation: str = "ReLU",
    dropout: float = 0,
    batch_norm: bool = False,
) -> Message:
    """A block is a count of 3x3 convolutions and their channels. It ends by halving the picture."""
    builder = NetBuilder("convnet")

    def activate() -> None:
        if batch_norm:
            builder.batch_norm(f"{builder.top}_bn")
        builder.add_in_place(f"{builder.top}_act", activation)

    for block, (count, channels) in enumerate(blocks, 1):
        for number in range(1, count + 1):
            builder.convolution(f"conv{block}_{number}", channels, 3, bias=not batch_norm)
            activate()
        builder.max_pooling(f"pool{block}", 2, 2)
    for number, outputs in enumerate(hidden, 1):
        builder.inner_product(f"fc{number}", outputs)
        activate()
        if dropout:
            builder.add_in_place(
                f"fc{number}_drop", "Dropout", dropout_param={"dropout_ratio": dropout}
            )
    builder.inner_product("scores", classes)
    return builder.net
