"""ControlVAE's PI controller (Shao et al., 2020), which steers β so that the KL follows a target."""

import torch
from torch import Tensor, nn

_PROPORTIONAL_GAIN = 0.01


class BetaController(nn.Module):
    integral: Tensor

    def __init__(self, beta_min: float, integral_gain: float) -> None:
        super().__init__()
        self.beta_min, self.integral_gain = beta_min, integral_gain
        self.register_buffer("integral", torch.tensor(max(0.0, 1 - beta_min)))  # β starts at a plain VAE's 1

    def forward(self, error: Tensor) -> Tensor:
        """One step, for an error of target minus KL."""
        proportional = _PROPORTIONAL_GAIN * torch.sigmoid(-error)
        # The original freezes the integral whenever β is at its floor, which can lock it there.
        pushes_into_floor = (proportional + self.integral <= 0) & (error > 0)
        self.integral -= self.integral_gain * error * ~pushes_into_floor
        return self.beta_min + (proportional + self.integral).clamp(min=0)
