width: 1000
depth: 1
layers:
  - flatten
  - repeat: {times: depth, layers: [dense: width, site]}
  - dense: classes
