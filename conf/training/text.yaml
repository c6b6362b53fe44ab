# nanoGPT's recipe for Shakespeare on a CPU.
optimizer: adamw
lr: 1.0e-3
beta2: 0.99
weight_decay: 0.1
decay_on: matrices
clip: 1
warmup: 100
schedule: cosine
batch_size: 12
steps: 2000
validation: 0
