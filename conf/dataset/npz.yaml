# x_train and y_train, and optionally x_test and y_test.
source: npz
path: null
