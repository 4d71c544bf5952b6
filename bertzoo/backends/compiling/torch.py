"""PyTorch runs eagerly, so a new shape costs nothing."""

import keras
import torch

from bertzoo.backends import compiling as plain


class Compiler(plain.Compiler):
    compiles = False

    def inference(self, model: keras.Model, function: plain.Function) -> plain.Function:
        return torch.no_grad()(super().inference(model, function))
