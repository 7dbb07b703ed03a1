"""A script for Horovod, as it runs on Tahr.

mpirun -np 2 python -m tahr examples/horovod_mnist.py mnist.npz [--export s3://models/digits]
"""

import argparse

import horovod.keras as hvd
import keras
import numpy as np

import tahr

parser = argparse.ArgumentParser()
parser.add_argument("data", help="has x_train, y_train, x_test and y_test")
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--export", help="a folder or an s3:// URL for a SavedModel")
arguments = parser.parse_args()

hvd.init()
with np.load(arguments.data) as data:
    own = slice(hvd.rank(), None, hvd.size())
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
rate = 0.01 * hvd.size()
optimizer = hvd.DistributedOptimizer(keras.optimizers.SGD(rate, momentum=0.9))
model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])

callbacks = [
    hvd.callbacks.BroadcastGlobalVariablesCallback(0),
    hvd.callbacks.MetricAverageCallback(),
    hvd.callbacks.LearningRateWarmupCallback(rate, warmup_epochs=2, verbose=1),
    keras.callbacks.ReduceLROnPlateau(patience=3),
]
if hvd.rank() == 0:
    callbacks.append(keras.callbacks.ModelCheckpoint("checkpoint-{epoch}.keras"))
model.fit(
    x,
    y,
    batch_size=64,
    epochs=arguments.epochs,
    callbacks=callbacks,
    validation_data=(x_test[own], y_test[own]),
    verbose=2 if hvd.rank() == 0 else 0,
)

if hvd.rank() == 0:
    print("Test accuracy:", model.evaluate(x_test, y_test, verbose=0)[1])
    if arguments.export:
        print("Exported", tahr.export(model, arguments.export, "saved-model"))
