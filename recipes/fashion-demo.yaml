# The digit net on Fashion-MNIST: what `./dev demo` trains.
model:
  input: [28, 28, 1]
  layers:
    - Rescaling: {scale: 1/255}
    - Conv2D: {filters: 32, kernel_size: 3, activation: relu}
    - Conv2D: {filters: 64, kernel_size: 3, activation: relu}
    - MaxPooling2D: {pool_size: 2}
    - Dropout: {rate: 0.25}
    - Flatten
    - Dense: {units: 128, activation: relu}
    - Dropout: {rate: 0.5}
    - Dense: {units: 10, activation: softmax}
data: {source: fashion-mnist}
optimizer: adam
loss: sparse_categorical_crossentropy
metrics: [accuracy]
epochs: 2
batch_size: 128
