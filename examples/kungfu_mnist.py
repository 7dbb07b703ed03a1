"""A script for KungFu, as it runs on Tahr with any of Keras's back ends.

mpirun -np 2 python -m tahr examples/kungfu_mnist.py mnist.npz [--optimizer sma]
"""

import argparse

import keras
import numpy as np
from kungfu.python import current_cluster_size, current_rank
from kungfu.tensorflow.initializer import BroadcastGlobalVariablesCallback
from kungfu.tensorflow.optimizers import (
    PairAveragingOptimizer,
    SynchronousAveragingOptimizer,
    SynchronousSGDOptimizer,
)

import tahr

WRAPPERS = {
    "sync-sgd": SynchronousSGDOptimizer,
    "async-sgd": PairAveragingOptimizer,
    "sma": SynchronousAveragingOptimizer,
}

parser = argparse.ArgumentParser()
parser.add_argument("data", help="has x_train, y_train, x_test and y_test")
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--optimizer", choices=WRAPPERS, default="sync-sgd")
parser.add_argument("--export", help="a folder or an s3:// URL for a SavedModel")
arguments = parser.parse_args()

with np.load(arguments.data) as data:
    own = slice(current_rank(), None, current_cluster_size())
    x, y = data["x_train"][own], data["y_train"][own]
    x_test, y_test = data["x_test"], data["y_test"]

model = keras.Sequential(
    [
        keras.Input((28, 28)),
        keras.layers.Reshape((28, 28, 1)),
        keras.layers.Rescaling(1 / 255),
        keras.layers.Conv2D(16, 3, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Flatten(),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
optimizer = WRAPPERS[arguments.optimizer](keras.optimizers.SGD(0.02, momentum=0.9), with_keras=True)
model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])

callbacks = [BroadcastGlobalVariablesCallback(with_keras=True)]
if current_rank() == 0:
    callbacks.append(keras.callbacks.ModelCheckpoint("checkpoint-{epoch}.keras"))
model.fit(
    x,
    y,
    batch_size=64,
    epochs=arguments.epochs,
    callbacks=callbacks,
    validation_data=(x_test[own], y_test[own]),
    verbose=2 if current_rank() == 0 else 0,
)

if current_rank() == 0:
    print("Test accuracy:", model.evaluate(x_test, y_test, verbose=0)[1])
    if arguments.export:
        print("Exported", tahr.export(model, arguments.export, "saved-model"))
