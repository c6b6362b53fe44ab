"""torchvision's ResNet-18, for small images."""

from torch import nn


def small_image_resnet18(num_classes: int, in_channels: int) -> nn.Module:
    """The ImageNet stem would shrink 32×32 pixels to 8×8 before the first block."""
    from torchvision.models import resnet18

    model: nn.Module = resnet18(num_classes=num_classes)
    model.conv1 = nn.Conv2d(in_channels, 64, kernel_size=3, padding=1, bias=False)
    nn.init.kaiming_normal_(model.conv1.weight, mode="fan_out", nonlinearity="relu")
    model.maxpool = nn.Identity()
    return model
