"""The training loop, and what it trains: encoders, baselines and hardened models."""
