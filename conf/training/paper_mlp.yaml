# The paper names no recipe. This one puts vanilla near its MNIST and Fashion-MNIST figures.
optimizer: sgd
lr: 1.0e-3
batch_size: 200
epochs: 5
validation: 0
