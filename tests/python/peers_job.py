"""Horovod's and KungFu's calls, on two processes of python -m tahr. test_peers.py judges them."""

import json
import runpy
import sys
from pathlib import Path

import horovod.tensorflow.keras as hvd
import keras
import numpy as np
from kungfu.python import current_cluster_size, current_rank
from kungfu.tensorflow import optimizers
from kungfu.tensorflow.initializer import BroadcastGlobalVariablesCallback
from python.twins import numbers

import tahr

X, Y = numbers(3)[:16], numbers(1, seed=1)[:16]


def train(optimizer, callbacks=(), epochs=2):
    layer = keras.layers.Dense(1, kernel_initializer=keras.initializers.Constant(hvd.rank() + 1))
    model = keras.Sequential([keras.Input((3,)), layer])
    model.compile(optimizer, "mse")
    own = slice(current_rank(), None, current_cluster_size())
    history = model.fit(X[own], Y[own], 4, epochs, 0, list(callbacks), shuffle=False).history
    return history | {"kernel": model.get_weights()[0].ravel().tolist()}


def sgd(rate=0.1):
    return keras.optimizers.SGD(rate, momentum=0.5)


def failure_of(call):
    try:
        call()
    except tahr.InputError as error:
        return str(error)
    return None


def what_only_some_processes_do():
    rank = hvd.rank()
    logs = [keras.callbacks.CSVLogger(name, append=True) for name in ("all.csv", f"{rank}.csv")]
    logs += [hvd.callbacks.MetricAverageCallback()] * (rank == 0)
    train(hvd.DistributedOptimizer(sgd()), logs)
    alone = train(sgd(), epochs=1)["kernel"] if rank == 1 else None
    return {
        "alone": hvd.broadcast_object(alone, 1),
        "apply": failure_of(lambda: hvd.DistributedOptimizer(sgd()).apply_gradients([])),
        "mismatch": failure_of(
            lambda: hvd.allreduce(1) if rank else train(optimizers.SynchronousSGDOptimizer(sgd()))
        ),
    }


def main():
    hvd.init()
    own = keras.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(own=hvd.rank()))
    warming = [own, hvd.callbacks.MetricAverageCallback()]
    warming.append(hvd.callbacks.LearningRateWarmupCallback(0.1, warmup_epochs=2))
    summing = hvd.DistributedOptimizer(sgd(0.025), op=hvd.Sum, backward_passes_per_step=2)
    results = {
        "calls": [
            hvd.allreduce(hvd.rank() + 1.0).numpy(),
            hvd.allreduce([1, hvd.rank()], op=hvd.Sum).tolist(),
            hvd.allgather([hvd.local_rank()] * (hvd.rank() + 1)).tolist(),
            [int(hvd.broadcast(hvd.rank(), 1)), hvd.local_size()],
        ],
        "warm": train(hvd.DistributedOptimizer(sgd()), warming),
        "summed": train(summing, [hvd.callbacks.BroadcastGlobalVariablesCallback(1)]),
    } | what_only_some_processes_do()
    # As written for Horovod 0.20, with no rate first, and a constant multiplier.
    old = [
        hvd.callbacks.LearningRateWarmupCallback(2),
        hvd.callbacks.LearningRateScheduleCallback(start_epoch=2, multiplier=0.5),
    ]
    results["old rates"] = train(hvd.DistributedOptimizer(sgd()), old, epochs=4)["lr"]
    halving = keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.5)
    results["scheduled"] = train(hvd.DistributedOptimizer(sgd(halving), backward_passes_per_step=2))
    for name in ("SynchronousSGD", "SynchronousAveraging", "PairAveraging"):
        optimizer = getattr(optimizers, f"{name}Optimizer")(sgd(), with_keras=True)
        results[name] = train(optimizer, [BroadcastGlobalVariablesCallback()], epochs=9)
    Path(f"{hvd.rank()}.json").write_text(json.dumps(results))

    images, labels = np.zeros((5, 28, 28), "uint8"), np.arange(5)
    np.savez(
        data := f"{hvd.rank()}.npz", x_train=images, y_train=labels, x_test=images, y_test=labels
    )
    sys.argv = [sys.argv[1], data, "--epochs", "2", "--export", "served"]
    runpy.run_path(sys.argv[0])


if __name__ == "__main__":
    main()
