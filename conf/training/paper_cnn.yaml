# The paper names no recipe. This one puts vanilla near its CIFAR-10 figure.
optimizer: adam
lr: 1.0e-3
batch_size: 32
epochs: 5
validation: 0
