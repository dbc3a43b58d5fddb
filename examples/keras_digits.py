"""Trains a small CNN in Keras, then runs it as an engine and trains it further in PyTorch.

It writes digits.keras here, and needs: pip install "camshaft[keras]" keras torch scikit-learn
"""

import os

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import camshaft
import camshaft.keras
from camshaft.weights import channels_first

os.environ.setdefault("KERAS_BACKEND", "torch")
import keras

keras.utils.set_random_seed(0)
digits = load_digits()
images = digits.images[..., None].astype(np.float32) / 16
x_train, x_test, y_train, y_test = train_test_split(images, digits.target, test_size=0.3, random_state=0)


def report(name: str, scores: np.ndarray) -> None:
    print(f"{name}: {(scores.argmax(1) == y_test).mean():.2%}")


model = keras.Sequential(
    [
        keras.Input((8, 8, 1), name="image"),
        keras.layers.Conv2D(16, 3, padding="same", activation="relu"),
        keras.layers.Conv2D(32, 3, strides=2, padding="same", activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dense(10, activation="softmax", name="digit"),
    ]
)
model.compile(keras.optimizers.Adam(1e-2), loss="sparse_categorical_crossentropy")
model.fit(x_train, y_train, batch_size=64, epochs=6, verbose=0)
model.save("digits.keras")
report("Keras", model.predict(x_test, verbose=0))

engine = camshaft.build("digits.keras")
report("engine, fp32", engine.run({"image": x_test})["digit"])
engine = camshaft.build("digits.keras", precision="int8", samples=[{"image": x_train[:256]}])
report("engine, int8", engine.run({"image": x_test})["digit"])

module = camshaft.keras.to_torch("digits.keras")
train, test = torch.tensor(channels_first(x_train)), torch.tensor(channels_first(x_test))
report("PyTorch", module(test).detach().numpy())

optimizer = torch.optim.Adam(module.train().parameters(), 1e-3)
for batch in torch.randperm(len(train)).split(64):
    optimizer.zero_grad()
    module.loss(module(train[batch], logits=True), y_train[batch]).backward()
    optimizer.step()
report("PyTorch, trained on", module.eval()(test).detach().numpy())
