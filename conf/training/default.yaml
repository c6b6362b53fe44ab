optimizer: adam
lr: 1.0e-3
batch_size: 128
epochs: 5
validation: 0.1
