# @package _global_
# The next character of a text file.
defaults:
  - override /architecture: transformer
  - override /training: text

dataset:
  source: text
  path: null
  context: 64
  test_share: 0.1
