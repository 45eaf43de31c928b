"""What OME-Zarr's attributes mean, in every version. Nothing here touches a store or an array."""
