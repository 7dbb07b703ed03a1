foreach(example IN ITEMS imdb_lstm mnist_mirrored)
  add_executable(${example} ${example}.cc)
  target_link_libraries(${example} PRIVATE tahr::tahr)
endforeach()
