model: {input: [2], layers: [{Dense: {units: 1}}]}
data: {source: heights.csv, label: height, normalize: true}
optimizer: {SGD: {learning_rate: 0.05}}
loss: mse
batch_size: 8
