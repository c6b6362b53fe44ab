# @package _global_
# A CSV, TSV, Parquet or Excel file, and the column or columns to predict.
defaults:
  - override /architecture: small_mlp
  - override /training: table

dataset:
  source: table
  path: null
  label: null
