# The article's protocol, with the defaults of Keras. Each rung divides the rate by 10.
protocol: ladder
optimizer: adam
lr: 1.0e-3
eps: 1.0e-7
batch_size: 32
rungs: 4
epochs: 1000  # at most, for each rung
patience: 10
score: min_halves  # or bootstrap, min_halves_bootstrap
validation: 0.2
validation_split: last
