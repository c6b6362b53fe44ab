activation: sine
