# A short recipe for residual networks: one epoch, where the full one has about 160.
optimizer: sgd
lr: 0.1
momentum: 0.9
weight_decay: 1.0e-4
schedule: one_cycle
flip: true
batch_size: 128
epochs: 1
validation: 0
