"""C and C++: CMake with CTest, and make."""
