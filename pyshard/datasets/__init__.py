"""Groups whose arrays are the variables of a dataset, by the conventions of xarray and CF."""
