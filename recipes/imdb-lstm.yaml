# The sentiment of film reviews. Each is reversed, so that its opening words are read last.
model:
  input: {shape: [500], dtype: int32}
  layers:
    - Embedding: {input_dim: 10000, output_dim: 128}
    - LSTM: {units: 32}
    - Dense: {units: 1, activation: sigmoid}
data: {source: imdb, num_words: 10000, maxlen: 500, reverse: true, validation_split: 0.2}
optimizer: {RMSprop: {learning_rate: 0.01}}
loss: binary_crossentropy
metrics: [accuracy]
epochs: 20
batch_size: 1024
callbacks:
  # Never stops early: it is here to keep the best epoch's weights.
  - EarlyStopping: {monitor: val_accuracy, patience: 20, restore_best_weights: true}
