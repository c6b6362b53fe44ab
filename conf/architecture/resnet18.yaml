# ResNet-18 with the stem that suits 32×32 inputs.
_target_: multiact.nn.resnet.small_image_resnet18
