optimizer: adam
lr: 1.0e-3
eps: 1.0e-7
batch_size: 32
epochs: 1000
validation: 0
