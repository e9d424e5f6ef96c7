"""The well-known datasets, in the folders that torchvision uses."""
