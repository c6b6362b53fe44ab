# He, Zhang, Ren and Sun's network for CIFAR-10, with projections where the shape changes.
init: he
layers:
  - &conv16 {conv: {channels: 16, kernel: 3, padding: same, bias: false}}
  - batch_norm
  - site
  - repeat:
      times: 3
      layers: [residual: {layers: [*conv16, batch_norm, site, *conv16, batch_norm]}, site]
  - residual:
      layers:
        - conv: {channels: 32, kernel: 3, stride: 2, padding: same, bias: false}
        - batch_norm
        - site
        - &conv32 {conv: {channels: 32, kernel: 3, padding: same, bias: false}}
        - batch_norm
  - site
  - repeat:
      times: 2
      layers: [residual: {layers: [*conv32, batch_norm, site, *conv32, batch_norm]}, site]
  - residual:
      layers:
        - conv: {channels: 64, kernel: 3, stride: 2, padding: same, bias: false}
        - batch_norm
        - site
        - &conv64 {conv: {channels: 64, kernel: 3, padding: same, bias: false}}
        - batch_norm
  - site
  - repeat:
      times: 2
      layers: [residual: {layers: [*conv64, batch_norm, site, *conv64, batch_norm]}, site]
  - global_avg_pool
  - dense: classes
