"""A script in the style of Horovod's advanced MNIST example. It needs TensorFlow and SciPy.

mpirun -np 2 python -m tahr examples/horovod_mnist.py mnist.npz [--export s3://models/digits]
"""

import argparse
import math

import horovod.tensorflow.keras as hvd
import numpy as np
from tensorflow import keras
from tensorflow.keras.preprocessing.image import ImageDataGenerator

import tahr

parser = argparse.ArgumentParser()
parser.add_argument("data", help="has x_train, y_train, x_test and y_test")
parser.add_argument("--epochs", type=int, default=4)
parser.add_argument("--batch-size", type=int, default=64, help="of each process")
parser.add_argument("--shift", type=float, default=0.08, help="of an image's width and height")
parser.add_argument("--export", help="a folder or an s3:// URL for a SavedModel")
arguments = parser.parse_args()

hvd.init()
with np.load(arguments.data) as data:
    x, x_test = (data[name][..., None] / np.float32(255) for name in ("x_train", "x_test"))
    y, y_test = data["y_train"], data["y_test"]

model = keras.Sequential(
    [
        keras.Input((28, 28, 1)),
        keras.layers.Conv2D(16, 3, activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Dropout(0.25),
        keras.layers.Flatten(),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
rate = 1.0 * hvd.size()
optimizer = hvd.DistributedOptimizer(keras.optimizers.Adadelta(rate))
model.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"])

callbacks = [
    hvd.callbacks.BroadcastGlobalVariablesCallback(0),
    hvd.callbacks.MetricAverageCallback(),
    hvd.callbacks.LearningRateWarmupCallback(rate, warmup_epochs=2, verbose=1),
    keras.callbacks.ReduceLROnPlateau(patience=3),
]
if hvd.rank() == 0:
    callbacks.append(keras.callbacks.ModelCheckpoint("checkpoint-{epoch}.keras"))

# Each process draws from all the images, and takes its share of an epoch's steps.
shifted = ImageDataGenerator(width_shift_range=arguments.shift, height_shift_range=arguments.shift)
rows_in_step = arguments.batch_size * hvd.size()
model.fit(
    shifted.flow(x, y, arguments.batch_size),
    steps_per_epoch=math.ceil(len(x) / rows_in_step),
    epochs=arguments.epochs,
    callbacks=callbacks,
    validation_data=ImageDataGenerator().flow(x_test, y_test, arguments.batch_size),
    validation_steps=math.ceil(len(x_test) / rows_in_step),
    verbose=2 if hvd.rank() == 0 else 0,
)

if hvd.rank() == 0:
    print("Test accuracy:", model.evaluate(x_test, y_test, verbose=0)[1])
    if arguments.export:
        print("Exported", tahr.export(model, arguments.export, "saved-model"))
