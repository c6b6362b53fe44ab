# @package _global_
# Greydanus and Kobak's 5,000 signals of length 40, which are made on the spot.
defaults:
  - override /architecture: small_mlp
  - override /training: mnist1d

dataset:
  source: mnist1d
