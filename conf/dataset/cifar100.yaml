# @package _global_
defaults:
  - override /architecture: cnn

dataset:
  source: cifar100
