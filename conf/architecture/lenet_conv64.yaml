defaults:
  - lenet
  - _self_

layers:
  - conv: {channels: 6, kernel: 5, padding: same}
  - site
  - avg_pool: 2
  - site
  - conv: {channels: 64, kernel: 5}
  - site
  - avg_pool: 2
  - site
  - conv: {channels: 120, kernel: 5}
  - site
  - avg_pool: 2
  - site
  - conv: {channels: 120, kernel: 1}
  - site
  - flatten
  - dense: 84
  - site
  - dense: classes
