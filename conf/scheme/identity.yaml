activation: identity
