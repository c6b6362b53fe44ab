# A folder of images for each class, or such folders under train/ and test/.
source: folder
path: null
