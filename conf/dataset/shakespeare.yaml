# @package _global_
defaults:
  - override /architecture: transformer
  - override /training: text

dataset:
  source: shakespeare
  context: 64
  test_share: 0.1
