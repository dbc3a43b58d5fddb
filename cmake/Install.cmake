# The library, its headers and what find_package(Camshaft) reads. The installed tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Camshaft)
install(TARGETS camshaft EXPORT Camshaft)
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT Camshaft NAMESPACE Camshaft:: FILE CamshaftConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(CamshaftConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/CamshaftConfigVersion.cmake DESTINATION ${package_folder})
