tahr_room(data USES core storage)

# At -O2, GCC does not vectorise the loops that cast a batch's rows.
set_source_files_properties(sources.cc check_rows.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
