# Small batches and more epochs, since a table often has only a few hundred rows.
optimizer: adam
lr: 1.0e-3
schedule: cosine
batch_size: 32
epochs: 30
validation: 0.1
