# scikit-learn's 1,797 handwritten digits of 8×8 pixels: no download.
source: digits
