# The digit net, with channels first. `tahr bench` times it five times and prints the mean.
model:
  input: [1, 28, 28]
  layers:
    - Rescaling: {scale: 1/255}
    - Conv2D: {filters: 32, kernel_size: 3, activation: relu, data_format: channels_first}
    - Conv2D: {filters: 64, kernel_size: 3, activation: relu, data_format: channels_first}
    - MaxPooling2D: {pool_size: 2, data_format: channels_first}
    - Dropout: {rate: 0.25}
    - Flatten: {data_format: channels_first}
    - Dense: {units: 128, activation: relu}
    - Dropout: {rate: 0.5}
    - Dense: {units: 10, activation: softmax}
data: {source: mnist}
optimizer: {Adam: {learning_rate: 0.001, epsilon: 1.0e-8}}
loss: categorical_crossentropy
metrics: [accuracy]
epochs: 10
batch_size_per_replica: 512
