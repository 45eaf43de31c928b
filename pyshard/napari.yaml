# napari's manifest. It lies here so that napari finds it without importing pyshard.
name: pyshard
display_name: pyshard
contributions:
  commands:
    - id: pyshard.get_reader
      title: Open OME-Zarr or a Zarr array
      python_name: pyshard.integrations.napari_reader:get_reader
  readers:
    - command: pyshard.get_reader
      accepts_directories: true
      filename_patterns: ["*.zarr", "*.ozx", "*.zarr.zip", "*://*"]
