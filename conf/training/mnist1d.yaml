optimizer: adam
lr: 1.0e-2
schedule: cosine
batch_size: 100
epochs: 40
validation: 0.1
