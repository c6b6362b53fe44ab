# The added layers can have an activation of their own: scheme.sites.added=tanh
defaults:
  - lenet
  - _self_

depth: 20
layers:
  - conv: {channels: 6, kernel: 5, padding: same}
  - site
  - avg_pool: 2
  - site
  - conv: {channels: 16, kernel: 5}
  - site
  - avg_pool: 2
  - site
  - conv: {channels: 120, kernel: 1}
  - site
  - flatten
  - dense: 84
  - site
  - repeat: {times: depth, layers: [dense: 84, site: added]}
  - dense: classes
