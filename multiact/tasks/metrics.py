"""The numbers by which runs are judged."""

from dataclasses import dataclass

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Metric:
    name: str
    higher_is_better: bool
    unit: str = ""

    def column(self, split: str) -> str:
        """Its name in result files and tables."""
        return f"{split}_{self.name}"

    def axis_label(self, split: str) -> str:
        return f"{split} {self.name}, {self.unit}" if self.unit else f"{split} {self.name}"

    def merit(self, value: float) -> float:
        """A score, or a difference of scores, signed so that more is better."""
        return value if self.higher_is_better else -value


LOSS = Metric("loss", higher_is_better=False)
