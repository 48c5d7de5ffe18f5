"""Normalised face patches in, pitch and yaw in radians out. Attributes are named as the checkpoints name them."""

from torch import Tensor, nn
from torchvision.models import ResNet, resnet50
from torchvision.models.resnet import BasicBlock

from avgaze.labelers.paper.networks.inputs import imagenet_input


class XGazeResNet18(ResNet):
    """ptgaze's ResNet-18."""

    def __init__(self) -> None:
        super().__init__(BasicBlock, [2, 2, 2, 2], num_classes=2)

    def forward(self, patches: Tensor) -> Tensor:
        """Return B × 2 angles."""
        return super().forward(imagenet_input(patches))


class XGazeResNet50(nn.Module):
    """ETH-XGaze's baseline, a ResNet-50."""

    def __init__(self) -> None:
        super().__init__()
        self.gaze_network = resnet50()
        self.gaze_fc = nn.Sequential(nn.Linear(2048, 2))

    def forward(self, patches: Tensor) -> Tensor:
        """Return B × 2 angles."""
        features = imagenet_input(patches)
        for layer in list(self.gaze_network.children())[:-1]:  # ImageNet's classifier is stored but unused
            features = layer(features)
        return self.gaze_fc(features.flatten(1))


class UniGaze(nn.Module):
    """UniGaze's vision transformer, in any of its sizes."""

    def __init__(self, patch_px: int, width: int, depth: int, heads: int) -> None:
        from timm.models import VisionTransformer

        super().__init__()
        self.vit = VisionTransformer(
            patch_size=patch_px, embed_dim=width, depth=depth, num_heads=heads, weight_init="skip"
        )
        self.gaze_fc = nn.Linear(width, 2)

    def forward(self, patches: Tensor) -> Tensor:
        """Return B × 2 angles."""
        return self.gaze_fc(self.vit.forward_features(imagenet_input(patches))[:, 0])
