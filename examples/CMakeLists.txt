# cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/examples
cmake_minimum_required(VERSION 3.13)
project(libshard_examples C)

find_package(libshard REQUIRED)

foreach(example cat_array stream_frames write_and_read)
  add_executable(${example} ${example}.c)
  target_link_libraries(${example} PRIVATE libshard::shard)
endforeach()
