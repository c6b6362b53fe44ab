# @package _global_
defaults:
  - override /architecture: flag_net

dataset:
  source: japan
