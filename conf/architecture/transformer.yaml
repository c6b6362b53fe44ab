_target_: multiact.nn.transformer.Transformer
width: 128
depth: 4
heads: 4
patch: 4  # the side of a patch, in pixels
ratio: 4  # of a feed-forward layer's width to `width`
