"""Times unchanged scripts that make many small calls, under Keras and under `python -m tahr`.

They take turns. Each script times its own work, without its imports. `ratio` is the median over
rounds of the faster back end's time to Tahr's. `./dev bench` builds the package and makes the
environment.

  .cache/peers/bin/python bench/small_calls.py [--rounds N] [dqn] [tuner] [predict]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

PACKAGE = Path(__file__).resolve().parents[1] / "build/release/python"
BACK_ENDS = ("jax", "tensorflow")

START = """
import random, time
import keras, numpy as np

def perceptron(units=64, rate=1e-3, outputs=2, loss="mse"):
    hidden = [keras.layers.Dense(units, "relu") for _ in range(2)]
    model = keras.Sequential([keras.Input((4,)), *hidden, keras.layers.Dense(outputs)])
    model.compile(keras.optimizers.Adam(rate), loss)
    return model

keras.utils.set_random_seed(0)
"""

SCRIPTS = {
    # Deep Q-learning with a replay memory and a target network, in a world of linear dynamics.
    "dqn": """
started = time.perf_counter()
model, target, memory, state = perceptron(), perceptron(), [], np.zeros(4, "float32")
for step in range(200):
    action = model.predict(state[None], verbose=0)[0].argmax()
    following = (0.9 * state + np.random.normal(action - 0.5, 0.1, 4)).astype("float32")
    memory.append((state, action, -abs(following).mean(), following))
    state = following
    if len(memory) >= 32:
        states, actions, rewards, nexts = map(np.array, zip(*random.sample(memory, 32)))
        wanted = model.predict(states, verbose=0)
        wanted[range(32), actions] = rewards + 0.9 * target.predict(nexts, verbose=0).max(1)
        model.fit(states, wanted, verbose=0)
    if step % 20 == 0:
        target.set_weights(model.get_weights())
print(time.perf_counter() - started)
""",
    "tuner": """
import keras_tuner
x = np.random.normal(size=(4000, 4)).astype("float32")
y = (x[:, 0] * x[:, 1] > 0).astype("int32")
loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)

def build(hp):
    return perceptron(hp.Choice("units", [32, 64, 128]), hp.Choice("rate", [1e-2, 1e-3]), 2, loss)

started = time.perf_counter()
tuner = keras_tuner.RandomSearch(build, "val_loss", max_trials=6, seed=0)
tuner.search(x, y, epochs=10, validation_split=0.2, verbose=0)
print(time.perf_counter() - started)
""",
    # The seconds that one row takes.
    "predict": """
model, row, times = perceptron(), np.ones((1, 4), "float32"), []
while len(times) < 50 or sum(times[1:]) < 0.5:
    started = time.perf_counter()
    model.predict(row, verbose=0)
    times.append(time.perf_counter() - started)
print(np.median(times))
""",
}


def _seconds(script: str, back_end: str, *launcher: str) -> float:
    paths = os.pathsep.join([str(PACKAGE), os.environ.get("PYTHONPATH", "")])
    env = os.environ | {"KERAS_BACKEND": back_end, "PYTHONPATH": paths}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "script.py").write_text(START + script)
        command = [sys.executable, *launcher, "script.py"]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    if done.returncode != 0 or "Tahr cannot" in done.stderr:
        sys.exit(done.stderr)
    return float(done.stdout.split()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scripts", nargs="*", default=list(SCRIPTS))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    print("script   back end      Keras, ms    Tahr, ms   ratio")
    for name in arguments.scripts:
        rounds = [
            {
                (back_end, bool(launcher)): _seconds(SCRIPTS[name], back_end, *launcher)
                for back_end in BACK_ENDS
                for launcher in ((), ("-m", "tahr"))
            }
            for _ in range(arguments.rounds)
        ]
        for back_end in BACK_ENDS:
            keras, tahr = (median(r[back_end, ours] for r in rounds) for ours in (False, True))
            ratio = median(min(r[b, False] for b in BACK_ENDS) / r[back_end, True] for r in rounds)
            print(f"{name:8} {back_end:10} {1e3 * keras:12.3f} {1e3 * tahr:11.3f} {ratio:7.1f}")


if __name__ == "__main__":
    main()
