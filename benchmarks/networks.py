"""ResNet-18 and MobileNet, as TVM's tutorials define them. Each is written once, over layers of Relay or of PyTorch."""

import numpy as np

IMAGE = (1, 3, 224, 224)
CLASSES = 1000
EPSILON = 2e-5


def resnet18(net, x):
    """The variant that normalises and activates before each convolution."""
    x = net.max_pool(net.relu(net.norm(net.conv(net.norm(x, 3), 3, 64, 7, stride=2), 64)))
    inputs = 64
    for channels in (64, 128, 256, 512):
        for is_first in (True, False):
            activated, stride = net.relu(net.norm(x, inputs)), channels // inputs
            y = net.relu(net.norm(net.conv(activated, inputs, channels, 3, stride), channels))
            y = net.conv(y, channels, channels, 3)
            x, inputs = net.add(y, net.conv(activated, inputs, channels, 1, stride) if is_first else x), channels
    return net.classify(net.relu(net.norm(x, inputs)), inputs)


def mobilenet(net, x):
    x, inputs = net.relu(net.norm(net.conv(x, 3, 32, 3, stride=2), 32)), 32
    for channels in (64, 128, 128, 256, 256, *[512] * 6, 1024, 1024):
        stride = 2 if channels > inputs > 32 else 1
        x = net.relu(net.norm(net.conv(x, inputs, inputs, 3, stride, groups=inputs), inputs))
        x, inputs = net.relu(net.norm(net.conv(x, inputs, channels, 1), channels)), channels
    return net.classify(x, inputs)


class RelayLayers:
    """Writes the text, and draws the weights in the order of their use."""

    def __init__(self, network):
        self.params, self._lines, self._random = {}, [], np.random.default_rng(0)
        result = network(self, "%data")
        shapes = {"data": IMAGE} | {name: array.shape for name, array in self.params.items()}
        params = ", ".join(
            f"%{name}: Tensor[({', '.join(map(str, shape))}), float32]" for name, shape in shapes.items()
        )
        self.text = "\n".join(['#[version = "0.0.5"]', f"def @main({params}) {{", *self._lines, result, "}"])

    def _bind(self, call):
        self._lines.append(f"%{len(self._lines)} = {call};")
        return f"%{len(self._lines) - 1}"

    def _param(self, low, high, *shape):
        self.params[name := f"p{len(self.params)}"] = self._random.uniform(low, high, shape).astype("float32")
        return f"%{name}"

    def _weight(self, *shape):
        bound = (4 / np.prod(shape[1:])) ** 0.5
        return self._param(-bound, bound, *shape)

    def conv(self, x, inputs, channels, size, stride=1, groups=1):
        weight = self._weight(channels, inputs // groups, size, size)
        return self._bind(
            f"nn.conv2d({x}, {weight}, strides=[{stride}, {stride}], padding=[{size // 2}], groups={groups})"
        )

    def norm(self, x, channels):
        vectors = [self._param(middle - 0.2, middle + 0.2, channels) for middle in (1, 0, 0, 1)]
        return self._bind(f"nn.batch_norm({x}, {', '.join(vectors)}, epsilon={EPSILON}f).0")

    def relu(self, x):
        return self._bind(f"nn.relu({x})")

    def add(self, x, y):
        return self._bind(f"add({x}, {y})")

    def max_pool(self, x):
        return self._bind(f"nn.max_pool2d({x}, pool_size=[3, 3], strides=[2, 2], padding=[1])")

    def classify(self, x, inputs):
        scores = f"nn.dense(nn.batch_flatten(nn.global_avg_pool2d({x})), {self._weight(CLASSES, inputs)})"
        return self._bind(f"nn.softmax(nn.bias_add({scores}, {self._param(-1, 1, CLASSES)}))")


class TorchLayers:
    """Runs eagerly, and takes the weights in the same order."""

    def __init__(self, weights):
        import torch

        self._weights, self._functions = iter(weights), torch.nn.functional
        self.relu, self.add = torch.relu_, torch.add

    def conv(self, x, inputs, channels, size, stride=1, groups=1):
        return self._functions.conv2d(x, next(self._weights), stride=stride, padding=size // 2, groups=groups)

    def norm(self, x, channels):
        gamma, beta, mean, variance = [next(self._weights) for _ in range(4)]
        return self._functions.batch_norm(x, mean, variance, gamma, beta, eps=EPSILON)

    def max_pool(self, x):
        return self._functions.max_pool2d(x, 3, stride=2, padding=1)

    def classify(self, x, inputs):
        return self._functions.linear(x.mean((2, 3)), next(self._weights), next(self._weights)).softmax(1)


def in_torch(network, params, image):
    import torch

    weights, x = [torch.from_numpy(array) for array in params.values()], torch.from_numpy(image)
    return torch.inference_mode()(lambda: network(TorchLayers(weights), x).numpy())
