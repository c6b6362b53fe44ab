# @package _global_
defaults:
  - override /architecture: cnn

dataset:
  source: svhn
