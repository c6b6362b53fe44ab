activation: softplus
